#include <map>

#include "fuzz.hpp"
#include "runwax/changes/apply.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/changes/show.hpp"
#include "runwax/changes/take.hpp"
#include "runwax/git/source.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"

// The input is a patch or, if it begins with `=`, files to make one of. Each file is
// `=MODES PATH|BEFORE|AFTER`, where MODES are two of `-`, `f`, `x` and `l`. An input that begins
// with `==` and whose size is a multiple of 32 also takes a run's whole way, which is slow: view,
// store and apply.
namespace runwax::fuzz {
namespace {

using changes::Content;
using changes::FileChange;
using changes::Mode;
using changes::Version;

struct FilePair {
  Version before;
  Version after;
};

using FilePairs = std::map<std::string, FilePair>;

changes::Sink append_to(std::string& text) {
  return [&text](std::string_view bytes) { text += bytes; };
}

std::string take_field(std::string_view& text, char end) {
  const size_t size = std::min(text.find(end), text.size());
  return std::string(
      std::exchange(text, text.substr(std::min(size + 1, text.size()))).substr(0, size));
}

Version version_of(char letter, const std::string& content) {
  if (letter == '-') {
    return {};
  }
  const Mode mode = letter == 'x' ? Mode::kExecutable : Mode::kFile;
  return {letter == 'l' ? Mode::kSymlink : mode, Content::of_text(content)};
}

void check_quoting(const std::string& name) {
  const std::string quoted = changes::quote_name(name);
  std::string_view rest = quoted;
  require(rest.starts_with('"') ? changes::take_quoted_name(rest) == name && rest.empty()
                                : quoted == name,
          "a name reads as it is written", name);
}

FilePairs read_pairs(std::string_view input) {
  FilePairs pairs;
  for (std::string_view rest : sys::split(input, '=')) {
    const std::string modes = take_field(rest, ' ') + "ff";
    const std::string path = take_field(rest, '|');
    const FilePair pair{version_of(modes[0], take_field(rest, '|')),
                        version_of(modes[1], std::string(rest))};
    check_quoting(path);
    if (changes::can_be_patched(path, pair.before.mode) &&
        changes::can_be_patched(path, pair.after.mode) &&
        (pair.before.mode != pair.after.mode ||
         pair.before.content.text() != pair.after.content.text())) {
      pairs[path] = pair;
    }
  }
  return pairs;
}

void check_display(const std::string& patch) {
  std::string plain;
  succeeds(
      [&] { changes::show_patch(scratch_file("patch", patch).get(), false, append_to(plain)); });
  require_displayable(plain, "\t\n");
  std::string coloured;
  succeeds(
      [&] { changes::show_patch(scratch_file("patch", patch).get(), true, append_to(coloured)); });
  for (const char* colour : {"\033[m", "\033[1m", "\033[31m", "\033[32m", "\033[36m"}) {
    coloured = replace_all(coloured, colour, "");
  }
  require(coloured == plain, "colour is all that a terminal gets besides", coloured);
}

void check_summary(const std::vector<FileChange>& summary, const std::string& patterns) {
  require_displayable(changes::describe_changes(summary), "\n");
  require_displayable(json::dump(changes::changes_to_json(summary)));
  const std::vector<std::string> built_in = changes::protected_paths(summary, {});
  require_displayable(changes::list_paths(built_in));
  std::vector<std::string> additions;
  for (const std::string_view line : sys::split(patterns, '\n')) {
    additions.emplace_back(line);
  }
  const std::vector<std::string> with_additions = changes::protected_paths(summary, {additions});
  for (const FileChange& change : summary) {
    const std::string path = "/" + sys::lower_case(change.path) + "/";
    for (const char* part : {"//", "/./", "/../", "/.git/"}) {
      require(path.find(part) == std::string::npos, "a path stays in the work tree", path);
    }
    const bool is_protected = sys::contains(built_in, change.path);
    for (const char* part : {"/.github/workflows/", "/.envrc/", "/.vscode/"}) {
      require(is_protected || path.find(part) == std::string::npos,
              "a protected path is found in any case and at any depth", path);
    }
    require(!is_protected || sys::contains(with_additions, change.path),
            "no pattern lifts a built-in protection", path);
  }
}

void check_reading(const std::string& patch, const FilePairs& pairs) {
  const sys::Fd file = scratch_file("patch", patch);
  changes::PatchReader reader(file.get());
  std::map<std::string, Version> results;
  while (auto change = reader.next()) {
    const Version& before = pairs.at(change->path).before;
    std::string result;
    reader.write_result(*change, change->old_mode == Mode::kAbsent ? Content() : before.content,
                        append_to(result));
    results[change->path] = {change->new_mode, Content::of_text(result)};
  }
  for (const auto& [path, pair] : pairs) {
    require(results.contains(path) && results[path].mode == pair.after.mode &&
                results[path].content.text() == pair.after.content.text(),
            "a patch reads as it is written", path);
  }
}

sys::Fd new_tree(const char* name) {
  sys::remove_tree(AT_FDCWD, scratch(name));
  sys::make_directories(scratch(name), 0700);
  return sys::open_file(AT_FDCWD, scratch(name), O_RDONLY | O_DIRECTORY);
}

digest::Digest digest_of(const sys::Fd& tree) {
  return views::copy_into(tree.get(), -1, "", {}).digest;
}

bool applies(const std::string& patch, const sys::Fd& tree) {
  const digest::Digest before = digest_of(tree);
  bool applied = false;
  succeeds([&] {
    applied = !changes::apply_patch(site().data, scratch_file("patch", patch).get(), tree.get(),
                                    {.allow_protected = true})
                   .refused();
  });
  require(applied || digest_of(tree) == before, "a patch that fails changes nothing");
  return applied;
}

// Were `apply` to follow a symlink, it would still not leave the fuzzer's directory. And what git
// ignores stays out of a change set.
bool can_take_whole_way(const FilePairs& pairs) {
  for (const auto& [path, pair] : pairs) {
    for (const Version& version : {pair.before, pair.after}) {
      const std::string target = version.mode == Mode::kSymlink ? version.content.text() : "";
      if (target.starts_with('/') || target.find("..") != std::string::npos ||
          target.find('\0') != std::string::npos || path.find(".gitignore") != std::string::npos) {
        return false;
      }
    }
  }
  return true;
}

void check_whole_way(const std::string& creation, const std::string& patch) {
  const sys::Fd source = new_tree("source");
  const sys::Fd view = new_tree("view");
  if (!applies(creation, source)) {
    return;
  }
  git::CopiedSource copy =
      git::copy_source(source.get(), view.get(), "", {.asks_git = false}, {site().data});
  const changes::Input input{
      views::make_baseline(view.get(), std::move(copy.entries), std::move(copy.left_out),
                           views::ProjectStore(site().data, scratch("source")))};
  changes::protected_by_input(input, source.get(), {});
  if (!applies(patch, view)) {
    return;
  }
  const sys::Fd file = sys::make_nameless_file(site().data.fd());
  const sys::Fd originals = sys::make_memory_file();
  const changes::Taken taken = changes::take_changes(
      input, view.get(), {UINT32_MAX}, {.patch = file.get(), .originals = originals.get()});
  const std::string stored = sys::read_file(AT_FDCWD, sys::fd_path(file.get()));
  require(taken.digest == digest::of_bytes(stored) && taken.omitted == 0,
          "the stored patch is whole, and has the digest that is claimed");
  reach("a stored change set");
  require(applies(stored, source) && digest_of(source) == digest_of(view),
          "the stored patch turns the source into the view", stored);
  const changes::ApplyOptions back{
      .allow_protected = true, .reverse = true, .originals = changes::Originals(originals.get())};
  require(!changes::apply_patch(site().data, file.get(), source.get(), back).refused() &&
              digest_of(source) == copy.measurement.digest,
          "the stored patch can be taken back", stored);
}

void check_written(std::string_view input) {
  const FilePairs pairs = read_pairs(input);
  std::string creation;
  std::string patch;
  for (const auto& [path, pair] : pairs) {
    changes::write_file_patch(path, pair.before, pair.after, append_to(patch));
    if (pair.before.mode != Mode::kAbsent) {
      changes::write_file_patch(path, {}, pair.before, append_to(creation));
    }
  }
  check_reading(patch, pairs);
  check_display(patch);
  check_summary(changes::PatchReader(scratch_file("patch", patch).get()).summarize(),
                pairs.empty() ? "" : pairs.begin()->second.before.content.text());
  if (input.starts_with("==") && input.size() % 32 == 0 && can_take_whole_way(pairs)) {
    check_whole_way(creation, patch);
  }
}

void check_given(const std::string& patch) {
  check_display(patch);
  std::vector<FileChange> summary;
  if (succeeds([&] {
        summary = changes::PatchReader(scratch_file("patch", patch).get()).summarize();
      })) {
    check_summary(summary, "");
  }
  succeeds([&] {
    const sys::Fd file = scratch_file("patch", patch);
    changes::PatchReader reader(file.get());
    while (const auto change = reader.next()) {
      reader.write_result(*change, Content::of_text("one\ntwo\nthree"), [](std::string_view) {});
      reach("the result of a given patch");
    }
  });
}

}  // namespace

void fuzz_changes(std::string_view input) {
  if (input.starts_with('=')) {
    check_written(input);
  } else {
    check_given(std::string(input));
  }
}

}  // namespace runwax::fuzz
