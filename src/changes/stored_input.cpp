#include "runwax/changes/stored_input.hpp"

#include <fcntl.h>

#include <algorithm>

#include "runwax/changes/originals.hpp"
#include "runwax/git/resume.hpp"
#include "runwax/json/codec.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/views/entry_list.hpp"
#include "runwax/views/linked_tree.hpp"

namespace runwax::changes {
namespace {

constexpr const char* kContentsFile = "contents";
constexpr const char* kEntriesFile = "entries";
constexpr const char* kNotesFile = "notes";

// The records of that file. The lists can be longer than a JSON document.
constexpr std::string_view kFacts = "/facts";
constexpr std::string_view kDirty = "/dirty";
constexpr std::string_view kIgnoredFiles = "/ignored";

struct InputFacts {
  static constexpr int kVersion = 1;

  size_t id_size = 0;
  uint64_t bytes = 0;
  bool is_subdirectory = false;
  std::vector<std::string> borrowed;
  std::vector<std::string> hidden;
  std::map<std::string, digest::Digest> hidden_files;
  std::vector<views::IgnoreRules::Source> ignore_rules;
  std::vector<git::MadeRepository> repositories;
};

void write_new_file(int directory, const char* name, const std::function<void(const Sink&)>& fill) {
  const sys::Fd file = sys::open_file(directory, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
  BufferedFile output(file.get());
  fill(output.sink());
  output.flush();
}

}  // namespace

void store_input(const Input& input, const views::Entries& ignored,
                 const git::ViewRepositories& repositories, int room) {
  sys::check(::mkdirat(room, kInputDirectory, 0700), "store a view's input");
  const sys::Fd stored = sys::open_directory(room, kInputDirectory);
  views::link_file(input.store.get(), stored.get(), kContentsFile);
  write_new_file(stored.get(), kEntriesFile, [&](const Sink& output) {
    for (const views::Entry& entry : input.entries) {
      output(views::format_entry(entry));
    }
    for (views::Entry entry : ignored) {
      entry.offset = kNotStored;
      output(views::format_entry(entry));
    }
  });
  write_new_file(stored.get(), kNotesFile, [&](const Sink& output) {
    const InputFacts facts{
        input.id_size,           input.bytes,           repositories.is_subdirectory,
        repositories.borrowed,   input.hidden_patterns, input.hidden_files,
        input.ignored.sources(), repositories.made};
    const git::Words ignored_files(input.ignored_files.begin(), input.ignored_files.end());
    write_original(kFacts, Content::of_text(json::serialize(facts)), output);
    write_original(kDirty, Content::of_text(git::as_records(repositories.dirty_paths)), output);
    write_original(kIgnoredFiles, Content::of_text(git::as_records(ignored_files)), output);
  });
  git::store_repositories(repositories, room, stored.get());
}

StoredInput load_input(int directory) {
  const auto open = [&](const char* name) {
    return sys::open_file(directory, name, O_RDONLY | O_NOFOLLOW);
  };
  const sys::Fd notes_file = open(kNotesFile);
  const Originals notes(notes_file.get());
  auto facts = json::deserialize<InputFacts>("its notes", notes.text(kFacts));
  StoredInput stored{.repositories = {.is_subdirectory = facts.is_subdirectory,
                                      .made = std::move(facts.repositories),
                                      .borrowed = std::move(facts.borrowed),
                                      .dirty_paths = notes.list(kDirty)}};
  Input& input = stored.input;
  input.id_size = facts.id_size;
  input.bytes = facts.bytes;
  input.store = open(kContentsFile);
  input.hidden = policy::Patterns(facts.hidden);
  input.hidden_files = std::move(facts.hidden_files);
  for (views::IgnoreRules::Source& source : facts.ignore_rules) {
    input.ignored.add(std::move(source));
  }
  for (std::string& path : notes.list(kIgnoredFiles)) {
    input.ignored_files.insert(std::move(path));
  }
  for (const git::MadeRepository& made : stored.repositories.made) {
    input.repositories.insert(made.path);
  }
  input.uncommitted = {stored.repositories.dirty_paths.begin(),
                       stored.repositories.dirty_paths.end()};
  for (views::Entry& entry : views::read_entries(open(kEntriesFile).get())) {
    if (entry.offset == kNotStored) {
      input.copied_ignored.insert(entry.path);
    }
    (entry.offset == kNotStored ? stored.ignored : input.entries).push_back(std::move(entry));
  }
  return stored;
}

}  // namespace runwax::changes
