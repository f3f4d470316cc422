#include "in_repository.hpp"

#include "runwax/cell/helper.hpp"
#include "runwax/git/objects.hpp"
#include "runwax/receipt/any_envelope.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::evidence {
namespace {

constexpr std::chrono::hours kTimeForEvidence{1};

// As `cell::run`, for any number of items.
template <typename Item>
std::vector<Item> run_for_items(const cell::Cell& cell, std::vector<int> kept,
                                const std::function<std::vector<Item>()>& job) {
  const Names texts = cell::run_for_texts(cell, std::move(kept), kTimeForEvidence, [&] {
    std::string lines;
    for (const Item& item : job()) {
      lines += json::dump(json::encode(item)) + "\n";
    }
    return Names{lines};
  });
  std::vector<Item> items;
  for (std::string& line : git::words_of(texts.at(0))) {
    const json::Document document("what git found", std::move(line));
    items.push_back(json::decode<Item>(document.root()));
  }
  return items;
}

git::Git git_for_evidence(const git::HostRepository& host) {
  return host.git()
      .with({"GIT_NO_REPLACE_OBJECTS=1", "GIT_AUTHOR_NAME=runwax", "GIT_COMMITTER_NAME=runwax",
             "GIT_AUTHOR_EMAIL=runwax@localhost", "GIT_COMMITTER_EMAIL=runwax@localhost"})
      .with_settings({"core.useReplaceRefs=false"});
}

bool is_damaged(const std::string& attestation) {
  try {
    Attestation::verify(attestation);
    return false;
  } catch (const sys::Error&) {
    return true;
  }
}

// Some algorithms sign the same bytes differently each time, and a repeated call must change
// nothing. So what is there stays, unless it is damaged.
std::string with_attestation(const std::string& stored, const std::string& line) {
  git::Words lines = git::words_of(stored);
  std::erase_if(lines, is_damaged);
  const std::string payload = receipt::parse_envelope(line).payload;
  if (std::ranges::none_of(lines, [&](const std::string& one) {
        return receipt::parse_envelope(one).payload == payload;
      })) {
    lines.push_back(line);
  }
  return git::as_lines(lines);
}

bool has_receipts(const std::string& stored, const RunFiles& files) {
  const auto is_as_good = [&](const std::string& old, const std::string& line) {
    const receipt::Envelope envelope = receipt::parse_envelope(old);
    const auto wanted = receipt::Receipt::parse(line, kReceiptsFile);
    return envelope.payload == wanted.envelope.payload && envelope.signed_by(wanted.key) &&
           envelope.signed_by(files.key);
  };
  try {
    return std::ranges::equal(git::words_of(stored), git::words_of(files.receipts), is_as_good);
  } catch (const sys::Error&) {
    return false;
  }
}

git::Objects::Tree files_of(git::Objects& objects, const std::string& commit) {
  return commit.empty() ? git::Objects::Tree()
                        : git::Objects::parse_tree(
                              objects.read(objects.commit(commit)->tree, "tree"), commit.size());
}

// Gives `parent` if that has it all.
std::string commit_files(const git::Git& git, git::Objects& objects, const RunFiles& files,
                         const std::string& parent) {
  const git::Objects::Tree old = files_of(objects, parent);
  const auto stored = [&](const char* name) {
    return old.contains(name) && old.at(name).is_regular() ? objects.read(old.at(name).id, "blob")
                                                           : "";
  };
  git::Objects::Tree tree = old;
  // The gate would fail for a file that no receipt names.
  std::erase_if(tree, [&](const auto& one) {
    return !sys::contains(files.allowed, one.first) || !one.second.is_regular();
  });
  const auto put = [&](const std::string& name, int file) {
    tree[name] = {"100644", git.hash_file({"-w", "--no-filters"}, file)};
  };
  put(kAttestationsFile,
      sys::make_memory_file(with_attestation(stored(kAttestationsFile), files.attestation)).get());
  if (!has_receipts(stored(kReceiptsFile), files)) {
    put(kReceiptsFile, sys::make_memory_file(files.receipts).get());
  }
  for (const auto& [name, file] : files.disclosed) {
    put(name, file);
  }
  if (tree == old) {
    return parent;
  }
  std::string listing;
  for (const auto& [name, entry] : tree) {
    listing += fmt::format("{} blob {}\t{}{}", entry.mode, entry.id, name, '\0');
  }
  const std::string id = git.line({"mktree", "-z"}, listing);
  // With the run's time, the same call in another clone makes the same commit.
  const std::string date = fmt::format("@{} +0000", files.time);
  return git.with({"GIT_AUTHOR_DATE=" + date, "GIT_COMMITTER_DATE=" + date})
      .line(parent.empty() ? git::Words{"commit-tree", id}
                           : git::Words{"commit-tree", "-p", parent, id},
            fmt::format("Evidence of run {}\n", files.run));
}

}  // namespace

InRepository::InRepository(const git::Location& repository, const git::Words& private_directories)
    : host_(git::host_repository(repository)), cell_(host_.cell(private_directories)) {}

std::vector<DescribedCommit> InRepository::describe(const std::vector<git::MadeCommit>& commits,
                                                    const std::string& base) const {
  return run_for_items<DescribedCommit>(cell_, {}, [&] {
    git::Objects objects(git_for_evidence(host_));
    std::vector<DescribedCommit> all;
    for (const git::MadeCommit& made : commits) {
      const auto commit = objects.commit(made.id);
      DescribedCommit one{
          {made.id, made.source, commit->parents, git::format_change(objects.change(*commit)),
           json::unless_default(made.filtered)},
          made.run,
          base.empty() ? Names() : objects.commit(base)->runs};
      for (const std::string& parent : commit->parents) {
        const auto earlier = objects.commit(parent);
        std::ranges::copy(earlier->runs, std::back_inserter(one.follows));
      }
      all.push_back(std::move(one));
    }
    return all;
  });
}

std::vector<StoredRef> InRepository::store(const std::vector<RunFiles>& runs) const {
  cell::Cell cell = cell_;
  cell.writable = {host_.common_directory};
  std::vector<int> kept;
  for (const auto& [name, file] : runs.back().disclosed) {
    kept.push_back(file);
  }
  return run_for_items<StoredRef>(cell, kept, [&] {
    const git::Git git = git_for_evidence(host_);
    git::Objects objects(git);
    std::vector<StoredRef> refs;
    std::string updates;
    for (const RunFiles& files : runs) {
      const std::string ref = std::string(kRefs) + files.run;
      const std::string old(
          sys::trim(git.try_run({"show-ref", "--verify", "--hash", ref}).value_or("")));
      const std::string id = commit_files(git, objects, files, old);
      updates += fmt::format("update {} {} {}\n", ref, id,
                             old.empty() ? std::string(id.size(), '0') : old);
      StoredRef one{ref};
      for (const auto& [name, entry] : files_of(objects, id)) {
        if (name != kAttestationsFile && name != kReceiptsFile) {
          one.disclosed.push_back(sys::printable(name));
        }
      }
      refs.push_back(std::move(one));
    }
    git.run({"update-ref", "--no-deref", "--stdin"}, updates);
    return refs;
  });
}

}  // namespace runwax::evidence
