#include "left_files.hpp"

#include <algorithm>

#include "runwax/cell/helper.hpp"
#include "runwax/changes/originals.hpp"
#include "runwax/git/program.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/views/entry_list.hpp"

namespace runwax::changes {
namespace {

constexpr std::chrono::hours kTimeToRead{1};

// `LeftFiles`, as a cell gives it.
struct LeftTexts {
  std::string written;
  std::string removed;
  std::string protected_;
  std::string let_go;
  std::string only_committed;
  std::string omitted_in_commits;
  std::string added;
  std::string left_out;
  std::string refs;
};

Version in_input(const Input& input, const FileChange& change) {
  if (change.old_mode == Mode::kAbsent) {
    return {};
  }
  if (const auto* entry =
          views::find_entry(input.entries, views::relative_to(input.prefix, change.path))) {
    Content content = Content::of_range(input.store.get(), entry->offset, entry->size);
    if (has_id(content, change.old_id)) {
      return {change.old_mode, std::move(content)};
    }
  }
  sys::fail("the stored content of {} is damaged", sys::printable(change.path));
}

views::Entry describe_written(const Input& input, std::string path, const FileVersions& file,
                              int contents) {
  const views::Entry* const old = views::find_entry(input.entries, path);
  views::Entry entry{.path = std::move(path),
                     .kind = views::kind_of(static_cast<mode_t>(file.mode)),
                     .permissions = static_cast<uint16_t>(static_cast<mode_t>(file.mode) & 0777),
                     .size = file.size,
                     .offset = file.offset};
  if (old != nullptr && old->kind == entry.kind) {
    entry.permissions = old->permissions;
  }
  ::clock_gettime(CLOCK_REALTIME_COARSE, &entry.modified);
  entry.digest = views::digest_of_range(contents, file.offset, file.size);
  return entry;
}

// This runs in the cell.
LeftTexts read_texts(const ChangeSet& set, const Input& input, int contents) {
  const Originals originals(set.originals.get());
  const auto from_view = [&](std::string_view list) {
    std::string records;
    for (const std::string& path : originals.list(list)) {
      records.append(views::relative_to(input.prefix, path)).push_back('\0');
    }
    return records;
  };
  LeftTexts texts{.protected_ = git::as_records(
                      protected_paths(summarize_stored(set.patch.get()), set.claim.protect)),
                  .let_go = from_view(kLetGo),
                  .only_committed = from_view(kOnlyCommitted),
                  .omitted_in_commits = from_view(kOmittedInCommits),
                  .added = from_view(kAdded),
                  .left_out = from_view(kLeftOut),
                  .refs = originals.text(kRefs)};
  const auto before = [&](const FileChange& change) { return in_input(input, change); };
  for (const auto& [path, file] : read_versions(set.patch.get(), before, contents)) {
    std::string own(views::relative_to(input.prefix, path));
    if (file.mode == Mode::kAbsent) {
      texts.removed.append(own).push_back('\0');
    } else {
      texts.written += views::format_entry(describe_written(input, std::move(own), file, contents));
    }
  }
  return texts;
}

}  // namespace

LeftFiles read_left_files(const ChangeSet& set, const Input& input, int room) {
  LeftFiles left{.contents = sys::make_nameless_file(room)};
  const int contents = left.contents.get();
  const auto texts =
      cell::run<LeftTexts>({}, kTimeToRead, [&] { return read_texts(set, input, contents); },
                           {set.patch.get(), set.originals.get(), input.store.get(), contents});
  left.written = views::read_entries(sys::make_memory_file(texts.written).get());
  for (const views::Entry& entry : left.written) {
    if (entry.is_directory() || !can_be_patched(entry.path, mode_of(entry.kind))) {
      sys::fail("its patch has a path that git refuses");
    }
  }
  for (std::string& path : git::words_of(texts.removed, '\0')) {
    left.removed.insert(std::move(path));
  }
  left.protected_ = name_in_receipt(git::words_of(texts.protected_, '\0'));
  left.let_go = git::words_of(texts.let_go, '\0');
  left.only_committed = git::words_of(texts.only_committed, '\0');
  left.omitted_in_commits = git::words_of(texts.omitted_in_commits, '\0');
  left.added = git::words_of(texts.added, '\0');
  left.left_out = git::words_of(texts.left_out, '\0');
  left.refs = texts.refs;
  return left;
}

}  // namespace runwax::changes
