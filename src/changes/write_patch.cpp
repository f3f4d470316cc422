#include <git2.h>

#include <algorithm>
#include <exception>

#include "runwax/changes/patch.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/libgit2.hpp"

namespace runwax::changes {
namespace {

// As NTFS reads a name: without case, stream, and trailing dots and blanks.
std::string folded(std::string_view name) {
  name = name.substr(0, name.find(':'));
  return sys::lower_case(name.substr(0, name.find_last_not_of(". ") + 1));
}

bool spells_git(std::string_view part, Mode mode) {
  const std::vector<std::string_view> names = sys::split(part, '\\');
  return std::any_of(names.begin(), names.end(), [&](std::string_view spelling) {
    const std::string name = folded(spelling);
    return name == ".git" || name == "git~1" ||
           (mode == Mode::kSymlink &&
            (name == ".gitmodules" || name.starts_with("gitmod~") || name.starts_with("gi7eba~")));
  });
}

// An exception must not pass through libgit2's frames.
struct HunkOutput {
  static int send(void* self, std::string_view prefix, std::string_view text) noexcept {
    auto& hunks = *static_cast<HunkOutput*>(self);
    try {
      hunks.output(prefix);
      hunks.output(text);
      return 0;
    } catch (...) {
      hunks.failure = std::current_exception();
      return -1;
    }
  }

  const Sink& output;
  std::exception_ptr failure;
};

// With no repository, libgit2 consults no config, attribute or driver.
void write_hunks(const std::string& before, const std::string& after, const Sink& output) {
  git_diff_options options = GIT_DIFF_OPTIONS_INIT;
  options.flags = GIT_DIFF_FORCE_TEXT | GIT_DIFF_INDENT_HEURISTIC;
  const auto on_hunk = [](const git_diff_delta*, const git_diff_hunk* hunk, void* self) {
    return HunkOutput::send(self, "", {static_cast<const char*>(hunk->header), hunk->header_len});
  };
  const auto on_line = [](const git_diff_delta*, const git_diff_hunk*, const git_diff_line* line,
                          void* self) {
    // The other origins mark a missing last newline, and bring their own text.
    const bool is_content = line->origin == ' ' || line->origin == '+' || line->origin == '-';
    return HunkOutput::send(self, {&line->origin, is_content ? 1U : 0U},
                            {line->content, line->content_len});
  };
  HunkOutput hunks{output, nullptr};
  const int result = RUNWAX_LIBGIT2(git_diff_buffers)(before.data(), before.size(), nullptr,
                                                      after.data(), after.size(), nullptr, &options,
                                                      nullptr, nullptr, on_hunk, on_line, &hunks);
  if (hunks.failure) {
    std::rethrow_exception(hunks.failure);
  }
  views::check_libgit2(result, "compare two versions of a file");
}

std::string id_of(const Version& version, size_t id_size) {
  return version.mode == Mode::kAbsent ? std::string(id_size, '0')
                                       : blob_id(version.content, id_size);
}

std::string mode_lines(Mode before, Mode after) {
  const auto old_mode = static_cast<uint32_t>(before);
  const auto new_mode = static_cast<uint32_t>(after);
  if (before == Mode::kAbsent) {
    return fmt::format("new file mode {:o}\n", new_mode);
  }
  if (after == Mode::kAbsent) {
    return fmt::format("deleted file mode {:o}\n", old_mode);
  }
  return before == after ? "" : fmt::format("old mode {:o}\nnew mode {:o}\n", old_mode, new_mode);
}

// A tab tells patch tools where a name with a blank ends.
std::string name_line(std::string_view marker, const std::string& name, Mode mode) {
  if (mode == Mode::kAbsent) {
    return fmt::format("{} /dev/null\n", marker);
  }
  return fmt::format("{} {}{}\n", marker, name, name.find(' ') != std::string::npos ? "\t" : "");
}

void write_section(std::string_view path, const Version& before, const Version& after,
                   const Sink& output, size_t id_size) {
  const std::string old_name = quote_name(fmt::format("a/{}", path));
  const std::string new_name = quote_name(fmt::format("b/{}", path));
  const std::string old_id = id_of(before, id_size);
  const std::string new_id = id_of(after, id_size);
  output(fmt::format(
      "diff --git {} {}\n{}index {}..{}{}\n", old_name, new_name,
      mode_lines(before.mode, after.mode), old_id, new_id,
      before.mode == after.mode ? fmt::format(" {:o}", static_cast<uint32_t>(after.mode)) : ""));
  if (old_id == new_id || before.content.size + after.content.size == 0) {
    return;
  }
  const auto new_text = as_text(after.content);
  const auto old_text = new_text ? as_text(before.content) : std::nullopt;
  if (new_text && old_text) {
    output(name_line("---", old_name, before.mode) + name_line("+++", new_name, after.mode));
    write_hunks(*old_text, *new_text, output);
  } else {
    output(fmt::format("GIT binary patch\nliteral {}\n", after.content.size));
    write_literal(after.content, output);
    output("\n");
  }
}

}  // namespace

std::optional<std::string> as_text(const Content& content) {
  if (content.size > kMaxTextBytes) {
    return std::nullopt;
  }
  std::string text = content.text();
  const auto lines = static_cast<size_t>(std::count(text.begin(), text.end(), '\n'));
  if (lines > kMaxTextLines || text.find('\0') != std::string::npos) {
    return std::nullopt;
  }
  return text;
}

Mode mode_of(views::Kind kind) {
  switch (kind) {
    case views::Kind::kFile:
      return Mode::kFile;
    case views::Kind::kExecutable:
      return Mode::kExecutable;
    case views::Kind::kSymlink:
      return Mode::kSymlink;
    case views::Kind::kDirectory:
      break;
  }
  return Mode::kAbsent;
}

bool can_be_patched(std::string_view path, Mode mode) {
  if (path.empty() || path.size() > views::kMaxPathBytes || path.starts_with('/') ||
      path.ends_with('/') || path.find("//") != std::string::npos ||
      path.find('\0') != std::string::npos) {
    return false;
  }
  const std::vector<std::string_view> parts = sys::split(path, '/');
  return std::none_of(parts.begin(), parts.end(), [&](std::string_view part) {
    return part == "." || part == ".." || spells_git(part, mode);
  });
}

void write_file_patch(std::string_view path, const Version& before, const Version& after,
                      const Sink& output, size_t id_size) {
  const bool changes_type = before.mode != Mode::kAbsent && after.mode != Mode::kAbsent &&
                            (before.mode == Mode::kSymlink) != (after.mode == Mode::kSymlink);
  if (changes_type) {
    write_section(path, before, {}, output, id_size);
    write_section(path, {}, after, output, id_size);
  } else {
    write_section(path, before, after, output, id_size);
  }
}

}  // namespace runwax::changes
