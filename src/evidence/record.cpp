#include "runwax/evidence/record.hpp"

#include "in_repository.hpp"
#include "runwax/changes/encoding.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/line.hpp"
#include "runwax/receipt/signer.hpp"
#include "runwax/sys/units.hpp"
#include "runwax/sys/wording.hpp"
#include "same_change.hpp"

namespace runwax::evidence {
namespace {

// By these the gate finds a squash whose message names no run.
std::vector<digest::Digest> list_squashes(const std::vector<DescribedCommit>& commits,
                                          const std::string& tip) {
  std::map<std::string_view, const DescribedCommit*> by_id;
  for (const DescribedCommit& one : commits) {
    by_id[one.commit.id] = &one;
  }
  std::vector<const DescribedCommit*> chain;
  for (auto next = by_id.find(tip); next != by_id.end();) {
    const Names& parents = chain.emplace_back(next->second)->commit.parents;
    next = parents.empty() ? by_id.end() : by_id.find(parents[0]);
  }
  std::ranges::reverse(chain);
  std::vector<digest::Digest> squashes;
  for (size_t first = 0; first < chain.size(); ++first) {
    if (first == 0 || chain[first]->run != chain[first - 1]->run) {
      git::Change whole;
      for (const DescribedCommit* one : std::span(chain).subspan(first)) {
        git::extend_change(whole, one->commit.files);
      }
      squashes.push_back(paths_digest(whole));
    }
  }
  return squashes;
}

void add_own_commits(const std::vector<DescribedCommit>& commits, Attestation& said) {
  for (const DescribedCommit& one : commits) {
    if (one.run != said.run) {
      continue;
    }
    said.commits.push_back(one.commit);
    for (const std::string& run : one.follows) {
      if (run != said.run && !sys::contains(said.follows, run)) {
        said.follows.push_back(run);
      }
    }
  }
}

// What the gate could not read must not be stored as if it were proof.
std::string sign_attestation(const site::Directories& site, receipt::Signer& signer,
                             const Attestation& said) {
  receipt::Envelope envelope = said.envelope();
  envelope.signatures.push_back(signer.sign(site.config, said.key, envelope.signed_message()));
  std::string line = envelope.line();
  sys::with_context("the commits change too many files", [&] { return Attestation::verify(line); });
  return line;
}

}  // namespace

Recorder::Recorder(const site::Directories& site, const std::vector<receipt::Receipt>& receipts,
                   std::string grant, const Disclosure& disclosure)
    : site_(site), grant_(std::move(grant)) {
  const receipt::Snapshot journal(site);
  receipts_ = receipt::with_earlier_runs(journal, receipts);
  receipt::verify_run(journal, receipts_, journal.public_key());
  for (const std::span<const receipt::Receipt> own : receipt::split_into_runs(receipts_)) {
    Run& run = line_.emplace_back(own[0].run, receipt::StartedRun::read(own.front(), own.back()));
    if (!run.said.exit) {
      sys::fail("run {:.12} has no exit receipt, since it was lost", run.id);
    }
    disclose(run, disclosure, run.id == receipts_.back().run);
    // A name that led nowhere is a way to smuggle text out, and a push would complete it.
    if (const size_t count = run.said.exit->egress.refused.size(); count > 0) {
      notes.push_back(fmt::format(
          "the evidence lists {} of run {:.12}, in the workload's own words; read `runwax receipt "
          "show {:.12}` before you push it",
          sys::counted(count, "refused request"), run.id, run.id));
    }
  }
  if (disclosure.transcript && std::ranges::none_of(line_, [](const Run& run) {
        return run.said.exit->transcript.has_value();
      })) {
    sys::fail("the run has no signed transcript to disclose; `runwax log` says why");
  }
}

void Recorder::disclose(Run& run, const Disclosure& disclosure, bool is_last) {
  for (const Disclosable& one : list_disclosable(run.id, run.said)) {
    if (!one.is_in(disclosure)) {
      continue;
    }
    sys::Fd file = one.open_on_host(site_.data);
    if (file && changes::digest_of_file(file.get()) == one.signed_as) {
      run.disclosed.emplace_back(one.file_name(), std::move(file));
      continue;
    }
    const std::string fault =
        fmt::format("the {} of run {:.12} cannot be disclosed: {}", one.what(), run.id,
                    file ? "it is not the one that the receipts name" : "it is not stored");
    if (is_last || file) {
      throw sys::Error(fault);
    }
    notes.push_back(fault);
  }
}

std::vector<git::RunOfLine> Recorder::runs() const {
  std::vector<git::RunOfLine> all;
  for (const Run& run : line_) {
    const auto& sets = run.said.changes;
    const auto own = std::ranges::find(sets, grant_, &receipt::ChangeSummary::alias);
    all.push_back({run.id, own == sets.end() ? "" : own->history.head.value_or("")});
  }
  return all;
}

receipt::View Recorder::view_in(size_t place) const {
  const auto& views = line_.at(place).said.surroundings.grants;
  const auto found = std::ranges::find(views, grant_, &receipt::View::alias);
  if (found == views.end()) {
    sys::fail("run {:.12} had no grant {}", line_[place].id, grant_);
  }
  return *found;
}

bool Recorder::gets_ref(const Run& run, const git::Branched& branched) const {
  return &run == &line_.back() ||
         std::ranges::count(branched.commits, run.id, &git::MadeCommit::run) > 0;
}

std::vector<StoredRef> Recorder::foresee(const git::Branched& branched) const {
  std::vector<StoredRef> refs;
  Names disclosed;
  for (const Run& run : line_) {
    for (const auto& [name, file] : run.disclosed) {
      disclosed.push_back(name);
    }
    if (gets_ref(run, branched)) {
      refs.push_back({std::string(kRefs) + run.id, disclosed});
    }
  }
  return refs;
}

std::vector<StoredRef> Recorder::record(const git::Location& repository,
                                        const git::Branched& branched,
                                        const std::vector<std::string>& protected_paths) const {
  const InRepository place(repository, {site_.config.path(), site_.data.path()});
  const std::string base = json::or_default(view_in(0).selected.git).commit.value_or("");
  const std::vector<DescribedCommit> commits = place.describe(branched.commits, base);
  receipt::Signer signer;
  const receipt::PublicKey key = receipt::present_key(site_, signer);
  std::vector<receipt::Receipt> receipts = receipts_;
  receipt::countersign(site_, receipt::Snapshot(site_), receipts);
  const auto by_run = receipt::split_into_runs(receipts);
  std::vector<RunFiles> stored;
  RunFiles files{.key = key};
  Names earlier;
  for (const Run& run : line_) {
    files.run = run.id;
    const std::span<const receipt::Receipt> own = by_run.at(earlier.size());
    files.time = std::chrono::system_clock::to_time_t(sys::parse_time(own.back().time));
    for (const receipt::Receipt& one : own) {
      files.receipts += one.envelope.line() + "\n";
    }
    std::ranges::transform(list_disclosable(run.id, run.said), std::back_inserter(files.allowed),
                           &Disclosable::file_name);
    for (const auto& [name, file] : run.disclosed) {
      files.disclosed.emplace_back(name, file.get());
    }
    Attestation said{key, run.id, own.back().anchor.digest, grant_, base, earlier};
    earlier.push_back(run.id);
    if (!gets_ref(run, branched)) {
      continue;
    }
    add_own_commits(commits, said);
    if (&run == &line_.back()) {
      said.protected_ = changes::name_in_receipt(protected_paths);
      said.squashes = list_squashes(commits, branched.refs.at(0).id);
    } else {
      said.protected_ = json::or_default(view_in(earlier.size()).continued).protected_;
    }
    files.attestation = sign_attestation(site_, signer, said);
    stored.push_back(files);
  }
  return place.store(stored);
}

}  // namespace runwax::evidence
