#include "account.hpp"

#include <algorithm>
#include <cctype>

#include "real_path.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::layout {
namespace {

constexpr size_t kIdField = 2;
constexpr size_t kHomeField = 5;

// /etc/passwd or /etc/group.
struct AccountFile {
  std::string path;  // with the image's links resolved
  std::string text;
};

// Nothing unless the run is to see that file of the image.
std::optional<AccountFile> read_account_file(const plan::AcceptedPlan& plan, const Layout& layout,
                                             const std::string& name) {
  const sys::Root image(sys::duplicate(plan.rootfs.get()));
  const sys::Fd place = image.try_open(name, O_PATH);
  if (!place || !S_ISREG(sys::stat_fd(place.get()).st_mode)) {
    return std::nullopt;
  }
  const std::string path = path_in(image, place.get());
  const auto covers = [&](const auto& mount) {
    return sys::path_within(name, mount.target) || sys::path_within(path, mount.target);
  };
  const sys::Fd file = sys::try_open(AT_FDCWD, sys::fd_path(place.get()), O_RDONLY);
  if (!file || sys::stat_fd(file.get()).st_size == 0 || policy::is_system_path(path) ||
      std::ranges::any_of(plan.grants, covers) ||
      std::ranges::any_of(std::span(layout.placements()).subspan(1), covers)) {
    return std::nullopt;
  }
  return AccountFile{
      path, sys::with_context("the image's " + name, [&] { return sys::read_all(file.get()); })};
}

// A part of `line`. Nothing if it has too few fields.
std::optional<std::string_view> field_of(std::string_view line, size_t index) {
  for (; index > 0; --index) {
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) {
      return std::nullopt;
    }
    line.remove_prefix(colon + 1);
  }
  return line.substr(0, line.find(':'));
}

// A field of the first line with that id, as a part of `text`.
std::optional<std::string_view> find_account_field(std::string_view text, uint32_t id,
                                                   size_t index) {
  for (const std::string_view line : sys::split(text, '\n')) {
    const auto field = field_of(line, index);
    if (field && !line.starts_with('#') &&
        sys::parse_number<uint32_t>(field_of(line, kIdField).value_or("")) == id) {
      return field;
    }
  }
  return std::nullopt;
}

bool is_usual_name(std::string_view name) {
  constexpr size_t kLongestName = 64;
  const auto is_usual = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '_' || letter == '-' ||
           letter == '@';
  };
  return !name.empty() && name.size() <= kLongestName && !name.starts_with('-') &&
         std::ranges::all_of(name, is_usual);
}

// With --read-only, podman names an unknown user in a copy in the bundle. Nothing has measured
// that copy, so only the name is taken from it, and that goes into the process digest.
std::string choose_name(const plan::AcceptedPlan& plan, const AccountFile& file,
                        const std::string& kind, uint32_t id, spec::StringPairs& taken) {
  std::string name = id == 0 ? "root" : "runwax";
  if (sys::contains(plan.substitutes.withheld, kind)) {
    const std::string copy =
        sys::try_read_file(AT_FDCWD, sys::join_path(plan.config.bundle, kind)).value_or("");
    if (const auto given = find_account_field(copy, id, 0); given && is_usual_name(*given)) {
      name = *given;
      taken.emplace_back(kind, name);
    }
  }
  const bool is_taken = ("\n" + file.text).find("\n" + name + ":") != std::string::npos;
  return is_taken ? fmt::format("{}-{}", name, id) : name;
}

std::string with_line(const std::string& text, const std::string& line) {
  return fmt::format("{}{}{}\n", text, text.ends_with('\n') ? "" : "\n", line);
}

void place_user(const plan::AcceptedPlan& plan, Layout& layout, spec::StringPairs& taken) {
  const spec::User& user = plan.process().user;
  const std::string& home = plan.home.path;
  auto file = read_account_file(plan, layout, "/etc/passwd");
  const auto listed = file ? find_account_field(file->text, user.uid, kHomeField) : std::nullopt;
  if (!file || (listed && sys::clean_path(*listed) == home)) {
    return;
  }
  if (home.find_first_of(":\n") != std::string::npos) {
    throw Refusal(code::kConfigInvalid, "HOME has a colon or a line break, as no user's home may",
                  "set HOME to another directory");
  }
  if (listed) {
    file->text.replace(static_cast<size_t>(listed->data() - file->text.data()), listed->size(),
                       home);
  } else {
    file->text =
        with_line(file->text, fmt::format("{}:x:{}:{}::{}:/bin/sh",
                                          choose_name(plan, *file, "passwd", user.uid, taken),
                                          user.uid, user.gid, home));
  }
  layout.replace_image_file(file->path, std::move(file->text));
}

void place_group(const plan::AcceptedPlan& plan, Layout& layout, spec::StringPairs& taken) {
  const gid_t gid = plan.process().user.gid;
  const auto file = read_account_file(plan, layout, "/etc/group");
  if (file && !find_account_field(file->text, gid, 0)) {
    layout.replace_image_file(
        file->path,
        with_line(file->text,
                  fmt::format("{}:x:{}:", choose_name(plan, *file, "group", gid, taken), gid)));
  }
}

}  // namespace

spec::StringPairs place_account(const plan::AcceptedPlan& plan, Layout& layout) {
  spec::StringPairs taken;
  place_user(plan, layout, taken);
  place_group(plan, layout, taken);
  return taken;
}

}  // namespace runwax::layout
