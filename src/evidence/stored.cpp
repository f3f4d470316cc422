#include "stored.hpp"

#include "runwax/evidence/disclosure.hpp"
#include "runwax/git/names.hpp"
#include "runwax/sys/wording.hpp"
#include "same_change.hpp"

namespace runwax::evidence {
namespace {

constexpr size_t kMostRunsKept = 32;

const std::string& id_of_file(const git::Objects::Tree& files, const std::string& name) {
  const auto found = files.find(name);
  if (found == files.end()) {
    sys::fail("it lacks {}", name);
  }
  return found->second.id;
}

std::string tree_of(const std::string& run) {
  return fmt::format("{}{}^{{tree}}", kRefs, run);
}

size_t clue_of(const digest::Digest& paths) {
  return std::hash<std::string>()(paths.hex());
}

// Of the path and the result in a line of `git::format_change`, or of a path's key alone.
size_t clue_of(const std::string& file) {
  return std::hash<std::string>()(file.substr(0, file.find(' ')) +
                                  file.substr(file.rfind(' ') + 1));
}

std::string describe_stranger(std::string_view attestation) {
  try {
    return fmt::format(
        "no trusted key signed it, only {}; if that key was rotated, repeat the `branch` call and "
        "push again, and if it is a job's key, give --issuer",
        Attestation::verify(attestation).key.fingerprint().text());
  } catch (const sys::Error&) {
    return "no trusted key signed it";  // nor did the one that it names
  }
}

}  // namespace

std::string describe_fetch() {
  return fmt::format("fetch it with `git fetch origin '{0}*:{0}*'`", kRefs);
}

git::Change Step::change() const {
  git::Change made;
  git::extend_change(made, commit->files);
  return made;
}

std::string_view Step::first_parent() const {
  return commit->parents.empty() ? "" : std::string_view(commit->parents[0]);
}

digest::Digest Step::work() const {
  return digest::of_words(std::array{by->said.run, by->said.grant, commit->source});
}

changes::ExportedLine StoredEvidence::read_line(const Vouched& vouched) {
  const std::string receipts = objects_.read(id_of_file(vouched.files, kReceiptsFile), "blob");
  changes::ExportedLine line = changes::read_vouched_line(receipts, kReceiptsFile);
  if (line.last_receipt != vouched.said.exit_receipt) {
    sys::fail("{} is not the file that was signed: it was changed", kReceiptsFile);
  }
  if (line.runs.back().id != vouched.said.run) {
    sys::fail("they are those of run {:.12}", line.runs.back().id);
  }
  return line;
}

// Anyone can make a key, so nothing that it signed is used before its tokens have been checked.
std::shared_ptr<Vouched> StoredEvidence::admit(std::string_view attestation,
                                               const git::Objects::Tree& files,
                                               std::string& distrust) {
  if (!request_.trusted.keys.empty()) {
    if (auto said = Attestation::verify(attestation, request_.trusted)) {
      return std::make_shared<Vouched>(std::move(*said), files);
    }
  }
  if (request_.issuer.url.empty()) {
    return nullptr;
  }
  try {
    auto vouched = std::make_shared<Vouched>(Attestation::verify(attestation), files);
    changes::require_tokens(vouched->line.emplace(read_line(*vouched)), request_.issuer,
                            vouched->said.key);
    return vouched;
  } catch (const sys::Error& error) {
    distrust = error.what();
    return nullptr;
  }
}

git::Objects::Tree StoredEvidence::list_files(const std::string& run) {
  if (id_size_ == 0) {
    id_size_ = git_.line({"rev-parse", "--show-object-format"}) == "sha1" ? git::kSha1IdSize
                                                                          : git::kSha256IdSize;
  }
  const auto tree = objects_.try_read(tree_of(run), "tree");
  if (!tree) {
    sys::fail(
        "the clone lacks it; {}. If that does not bring it, its author may not have pushed {}{}",
        describe_fetch(), kRefs, run);
  }
  return git::Objects::parse_tree(*tree, id_size_);
}

void StoredEvidence::ask_ahead(Names runs) {
  std::erase_if(runs, [&](const std::string& run) { return recent_.contains(run); });
  for (const std::string& run : runs) {
    objects_.ask_ahead(tree_of(run));
  }
  listed_.clear();
  for (const std::string& run : runs) {
    try {
      const auto& files = listed_.emplace(run, list_files(run)).first->second;
      objects_.ask_ahead(id_of_file(files, kAttestationsFile));
      objects_.ask_ahead(id_of_file(files, kReceiptsFile));
    } catch (const sys::Error&) {
      listed_.erase(run);  // `of` will fail with the reason
    }
  }
}

Steps StoredEvidence::read(const std::string& run) {
  auto listed = listed_.extract(run);
  const git::Objects::Tree files = listed ? std::move(listed.mapped()) : list_files(run);
  const std::string lines = objects_.read(id_of_file(files, kAttestationsFile), "blob");
  Steps steps;
  std::string distrust;
  std::string_view newest;
  for (const std::string_view line : sys::split(lines, '\n')) {
    const auto vouched = admit(line, files, distrust);
    if (!vouched) {
      newest = line;
      continue;
    }
    if (vouched->said.run != run) {
      sys::fail("it is that of run {:.12}", vouched->said.run);
    }
    steps.attestations.push_back(vouched);
    for (const AttestedCommit& commit : vouched->said.commits) {
      if (steps.places.try_emplace(commit.id, steps.all.size()).second) {
        steps.all.push_back({vouched, &commit});
      }
    }
  }
  if (steps.attestations.empty()) {
    throw sys::Error(distrust.empty() ? describe_stranger(newest) : distrust);
  }
  return steps;
}

std::shared_ptr<const Steps> StoredEvidence::of(const std::string& run) {
  if (const auto known = recent_.find(run); known != recent_.end()) {
    return known->second;
  }
  if (recent_.size() == kMostRunsKept) {
    recent_.clear();
  }
  auto steps = std::make_shared<const Steps>(
      sys::with_context(fmt::format("the evidence of run {:.12}", run), [&] { return read(run); }));
  return recent_[run] = std::move(steps);
}

std::shared_ptr<const Steps> StoredEvidence::try_of(const std::string& run) {
  try {
    return of(run);
  } catch (const sys::Error&) {
    return nullptr;
  }
}

const Names& StoredEvidence::all_runs() {
  if (!all_runs_) {
    all_runs_ = git::words_of(
        git_.run({"for-each-ref", "--format=%(refname:strip=2)", std::string(kRefs)}));
  }
  return *all_runs_;
}

void StoredEvidence::gather_clues() {
  const Names& runs = all_runs();
  for (size_t place = 0; place < runs.size(); ++place) {
    const auto add = [&](const auto& one) { clues_.emplace_back(clue_of(one), place); };
    const auto steps = try_of(runs[place]);
    for (const auto& vouched : steps ? steps->attestations : Steps().attestations) {
      std::ranges::for_each(vouched->said.squashes, add);
      for (const AttestedCommit& commit : vouched->said.commits) {
        // A squash of these often lacks some of their paths, which the branch has already.
        const bool may_shrink = !vouched->said.line.empty() || commit.parents.size() > 1;
        for (const std::string& file : commit.files) {
          add(file);
          if (may_shrink) {
            add(file.substr(0, file.find(' ')));
          }
        }
      }
    }
  }
  std::ranges::sort(clues_);
}

Names StoredEvidence::runs_that_may_have(const git::Change& change) {
  if (change.empty()) {
    return {};
  }
  if (!has_clues_) {
    gather_clues();
    has_clues_ = true;
  }
  Names runs;
  const auto follow = [&](const auto& one) {
    for (const auto& [clue, place] :
         std::ranges::equal_range(clues_, clue_of(one), {}, &std::pair<size_t, size_t>::first)) {
      if (!sys::contains(runs, all_runs()[place])) {
        runs.push_back(all_runs()[place]);
      }
    }
  };
  follow(paths_digest(change));
  std::ranges::for_each(git::format_change(change), follow);
  for (const auto& [key, one] : change) {
    follow(key);
  }
  return runs;
}

changes::Finding StoredEvidence::check_disclosed(const std::string& name, const std::string& id,
                                                 const changes::ExportedLine& line) {
  for (const changes::ExportedRun& run : line.runs) {
    for (const Disclosable& one : list_disclosable(run.id, run.said)) {
      if (name == one.file_name()) {
        const bool holds = objects_.digest_of(id) == one.signed_as;
        return {"disclosed", holds,
                fmt::format("{} is {}the {} that the receipts name", name, holds ? "" : "not ",
                            one.what())};
      }
    }
  }
  return {"disclosed", false, fmt::format("no receipt names {}", sys::quoted(name))};
}

std::vector<changes::Finding> StoredEvidence::judge(const Vouched& vouched) {
  const Attestation& said = vouched.said;
  try {
    const changes::ExportedLine line = vouched.line ? *vouched.line : read_line(vouched);
    std::vector<changes::Finding> findings =
        changes::judge_branched(request_, line, {said.grant, said.base, said.protected_});
    for (const auto& [name, entry] : vouched.files) {
      if (name != kReceiptsFile && name != kAttestationsFile) {
        findings.push_back(check_disclosed(name, entry.id, line));
      }
    }
    return findings;
  } catch (const sys::Error& error) {
    return {{"receipts", false, error.what()}};
  }
}

}  // namespace runwax::evidence
