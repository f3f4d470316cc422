#include "runwax/sys/mount_table.hpp"

#include <sys/sysmacros.h>

#include <algorithm>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::sys {
namespace {

// The kernel writes a blank, a backslash and, in options, a comma as three octal digits.
std::string without_octal_escapes(std::string_view field) {
  std::string text;
  for (size_t at = 0; at < field.size(); ++at) {
    const auto byte = field[at] == '\\' && at + 3 < field.size()
                          ? parse_number<unsigned char>(field.substr(at + 1, 3), 8)
                          : std::nullopt;
    text += byte ? static_cast<char>(*byte) : field[at];
    at += byte ? 3 : 0;
  }
  return text;
}

// An overlay has a device of its own, yet shows the files of its layers.
std::vector<std::string> overlay_layers(std::string_view options) {
  std::vector<std::string> layers;
  for (const std::string_view option : split(options, ',')) {
    const std::string_view name = option.substr(0, option.find('='));
    if (name == option || (name != "lowerdir" && name != "lowerdir+" && name != "upperdir")) {
      continue;
    }
    const std::string paths = without_octal_escapes(option.substr(name.size() + 1));
    for (const std::string_view layer : split(paths, ':')) {
      if (layer.starts_with('/')) {
        layers.emplace_back(layer);
      }
    }
  }
  return layers;
}

template <typename Number>
Number number_in_table(std::string_view field) {
  const auto number = parse_number<Number>(field);
  if (!number) {
    fail("read the mount table: \"{}\" is no number", field);
  }
  return *number;
}

// As proc_pid_mountinfo(5) has it: six fields, optional ones, a dash, the type, a source that may
// be empty, and the filesystem's options.
MountEntry parse_mount(std::string_view line) {
  const size_t dash = line.find(" - ");
  const auto own = split(line.substr(0, dash), ' ');
  const auto filesystem = split(line.substr(std::min(dash, line.size())), ' ');
  if (own.size() < 6 || filesystem.size() < 3) {
    fail("read the mount table: \"{}\" lacks a field", line);
  }
  const size_t colon = own[2].find(':');
  return {.id = number_in_table<uint64_t>(own[0]),
          .parent = number_in_table<uint64_t>(own[1]),
          .device = makedev(number_in_table<unsigned>(own[2].substr(0, colon)),
                            number_in_table<unsigned>(own[2].substr(colon + 1))),
          .root = without_octal_escapes(own[3]),
          .point = without_octal_escapes(own[4]),
          .type = without_octal_escapes(filesystem[1]),
          .flags = std::string(own[5]),
          .read_only_superblock = filesystem.back().starts_with("ro"),
          .layers = filesystem[1] == "overlay" ? overlay_layers(filesystem.back())
                                               : std::vector<std::string>{}};
}

}  // namespace

std::vector<MountEntry> read_mount_table(const std::string& path) {
  const std::string table = read_file(AT_FDCWD, path, SIZE_MAX);
  std::vector<MountEntry> mounts;
  for (const std::string_view line : split(table, '\n')) {
    mounts.push_back(parse_mount(line));
  }
  return mounts;
}

}  // namespace runwax::sys
