#include "branch_evidence.hpp"

#include "runwax/cli/verb.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cli {
namespace {

bool discloses(const evidence::StoredRef& ref, std::string_view suffix) {
  return std::ranges::any_of(ref.disclosed,
                             [&](const std::string& file) { return file.ends_with(suffix); });
}

// Empty for neither.
std::string name_disclosed(bool task, bool transcript) {
  return fmt::format("{}{}{}", task ? "the task" : "", task && transcript ? " and " : "",
                     transcript ? "the transcript" : "");
}

}  // namespace

evidence::Disclosure parse_disclosure(const std::vector<std::string>& words) {
  evidence::Disclosure disclosure;
  for (const std::string& list : words) {
    for (const std::string& word : list.empty() ? git::Words{""} : git::words_of(list, ',')) {
      if (word != "task" && word != "transcript") {
        throw UsageError("--disclose takes task or transcript, not " + sys::quoted(word));
      }
      (word == "task" ? disclosure.task : disclosure.transcript) = true;
    }
  }
  return disclosure;
}

void BranchEvidence::declare(Arguments& arguments) {
  arguments.option("--disclose task|transcript", disclose_flags_,
                   "add that to the evidence, for all who can fetch it; may be given twice");
  arguments.flag("--no-evidence", is_unwanted_,
                 "store no receipts, and add no trailer to a commit");
}

void BranchEvidence::parse_flags() {
  disclosure_ = parse_disclosure(disclose_flags_);
  if (is_unwanted_ && !disclose_flags_.empty()) {
    throw UsageError("--disclose and --no-evidence cannot go together");
  }
}

std::vector<git::RunOfLine> BranchEvidence::prepare(const site::Site& site, const TakenWork& work,
                                                    std::string_view obstacle) {
  if (is_unwanted_) {
    return {};
  }
  try {
    if (!obstacle.empty()) {
      sys::fail("{}", obstacle);
    }
    return recorder_.emplace(site, work.run.receipts, work.set.claim.alias, disclosure_).runs();
  } catch (const sys::Error& error) {
    // The work matters more than its evidence, unless the caller has asked for some of that.
    if (!disclose_flags_.empty()) {
      sys::fail("{}; nothing was made", error.what());
    }
    sys::log_warning(fmt::format(
        "the branch has no evidence, so `gate --commits` passes it only as unattested: {}",
        error.what()));
    return {};
  }
}

void BranchEvidence::store(const git::Location& repository, const git::Branched& branched,
                           const git::Words& protected_paths) {
  if (!recorder_ || branched.commits.empty()) {
    return;
  }
  try {
    refs_ = recorder_->record(repository, branched, protected_paths);
  } catch (const sys::Error& error) {
    failure_ = error.what();
    return;
  }
  std::ranges::for_each(recorder_->notes, print_note);
  for (const evidence::StoredRef& ref : refs_) {
    warn_of_earlier_disclosure(ref);
  }
}

void BranchEvidence::foresee(const git::Branched& branched) {
  is_dry_run_ = true;
  if (recorder_ && !branched.commits.empty()) {
    refs_ = recorder_->foresee(branched);
    std::ranges::for_each(recorder_->notes, print_note);
  }
}

void BranchEvidence::warn_of_earlier_disclosure(const evidence::StoredRef& ref) const {
  const std::string unasked =
      name_disclosed(!disclosure_.task && discloses(ref, evidence::kTaskSuffix),
                     !disclosure_.transcript && discloses(ref, evidence::kTranscriptSuffix));
  if (!unasked.empty()) {
    sys::log_warning(
        fmt::format("{0} still has {1}, from an earlier --disclose, and a push of it publishes "
                    "that. To take it out, run `git update-ref -d {0}`, fetch that ref if you have "
                    "pushed it before, and repeat this call",
                    sys::printable(ref.name), unasked));
  }
}

void BranchEvidence::require_stored() const {
  if (!failure_.empty()) {
    sys::fail(
        "the branch was made, but has no evidence, so `gate --commits` will fail it: {}. Repeat "
        "the call once that is mended, or give --no-evidence and another name",
        failure_);
  }
}

void BranchEvidence::add_to(json::Value& report) const {
  json::Value names = json::array();
  std::set<std::string> disclosed;
  for (const evidence::StoredRef& ref : refs_) {
    names.push(ref.name);
    disclosed.insert(ref.disclosed.begin(), ref.disclosed.end());
  }
  report.set("evidence", std::move(names));
  report.set("disclosed", json::array(git::Words(disclosed.begin(), disclosed.end())));
  if (!failure_.empty()) {
    report.set("ok", false);
  }
}

std::string BranchEvidence::describe(const git::Branched& branched) const {
  if (refs_.empty()) {
    return {};
  }
  std::string text;
  std::string pushed = sys::shell_word(git::short_name(branched.refs.at(0)));
  for (const evidence::StoredRef& ref : refs_) {
    const std::string disclosed = name_disclosed(discloses(ref, evidence::kTaskSuffix),
                                                 discloses(ref, evidence::kTranscriptSuffix));
    text += fmt::format("{} its evidence in {}{}{}\n", is_dry_run_ ? "would store" : "stored",
                        sys::printable(ref.name), disclosed.empty() ? "" : ", with ", disclosed);
    pushed += " " + sys::shell_word(ref.name);
  }
  if (is_dry_run_) {
    return text;
  }
  return text + fmt::format("to publish {}: git push origin {}\n",
                            refs_.size() == 1 ? "both" : "the branch and all its evidence",
                            sys::printable(pushed));
}

}  // namespace runwax::cli
