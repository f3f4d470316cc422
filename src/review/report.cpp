#include "runwax/review/report.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include "findings.hpp"
#include "run_section.hpp"
#include "runwax/evidence/attestation.hpp"
#include "runwax/evidence/copy_out.hpp"
#include "runwax/git/program.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::review {
namespace {

constexpr size_t kRoomForOwnLines = 2000;
constexpr size_t kRoomForFailures = 32000;
constexpr size_t kRoomForAllowed = 8000;
constexpr size_t kRoomForHeld = 3000;
constexpr size_t kMostRunsTold = 8;
constexpr size_t kMostCommitsKept = 200;  // of those that pass, and of those that fail

// Writes the section of the run that is that far from the newest.
using WriteRun = std::function<std::string(size_t age, size_t room)>;

// The parts of a report, which take their room in the order of their weight.
struct Parts {
  void add(const changes::Finding& finding, std::string_view commit) {
    if (!finding.holds) {
      failed.add(finding, commit);
    } else {
      (finding.is_allowed ? allowed : held).add(finding, commit);
    }
  }

  [[nodiscard]] std::string write(bool passed, const std::string& scope) const {
    std::string text =
        fmt::format("## {}\n\n{}", passed ? "✅ runwax gate passed" : "❌ runwax gate FAILED",
                    scope.empty() ? "" : scope + "\n\n");
    text += failed.empty() ? "" : "**What failed**\n\n" + failed.write(kRoomForFailures);
    text += allowed.empty() ? ""
                            : "**Allowed only by a flag or by the file of expectations**\n\n" +
                                  allowed.write(kRoomForAllowed);
    const std::string last = folded("Other checks, which held", held.write(kRoomForHeld));
    const size_t room = kMaxReportBytes - kRoomForOwnLines - text.size() - last.size();
    const std::string commits = write_commits ? write_commits(room / 3) : "";
    text += write_runs(room - std::min(room, commits.size())) + commits + last;
    text.pop_back();
    return text;
  }

  [[nodiscard]] std::string write_runs(size_t room) const {
    const size_t told = std::min({runs, kMostRunsTold, room / kLeastRoomForRun});
    std::string text;
    for (size_t left = told; left > 0; --left) {
      text += write_run(left - 1, (room - std::min(room, text.size())) / left);
    }
    return told == runs ? text
                        : fmt::format("Only the newest runs follow. {}\n\n{}",
                                      say_left_out(runs - told, "run"), text);
  }

  Findings failed;
  Findings allowed;
  Findings held;
  size_t runs = 0;
  WriteRun write_run;
  std::function<std::string(size_t room)> write_commits;
};

std::string describe_origin(const evidence::CommitVerdict& verdict) {
  std::string runs = verdict.runs.size() == 1 ? fmt::format("run {:.12}", verdict.runs[0])
                                              : sys::counted(verdict.runs.size(), "run");
  switch (verdict.origin) {
    case evidence::Origin::kRun:
      return runs;
    case evidence::Origin::kSameChange:
      return "as in " + runs;
    default:
      return std::string(names_in_json(verdict.origin).at(static_cast<size_t>(verdict.origin)));
  }
}

// The clone is read anew, so all of it is held against the digest that the gate found signed.
std::string write_stored_run(const std::string& id, const evidence::TrustedLine& trusted,
                             const Host& host, size_t room) {
  const OpenDisclosed open = [&](const std::string& name) {
    return sys::contains(trusted.files, name)
               ? evidence::copy_out(trusted.runs.back(), name, host.private_directories)
               : sys::Fd();
  };
  try {
    const std::string receipts = git::read_memory_file(open(evidence::kReceiptsFile).get());
    changes::ExportedLine line = changes::read_vouched_line(receipts, evidence::kReceiptsFile);
    if (line.last_receipt != trusted.exit_receipt) {
      sys::fail("they have changed since the gate judged them");
    }
    auto& runs = line.runs;
    const auto place =
        static_cast<size_t>(std::ranges::find(runs, id, &changes::ExportedRun::id) - runs.begin());
    if (place == runs.size()) {
      sys::fail("they are those of other runs");
    }
    runs[place].vouched_for = place < trusted.vouched_for.size() ? trusted.vouched_for[place] : "";
    return write_run(runs[place], open, host, room);
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("read the receipts of run {:.12}: {}", id, error.what()));
    return fmt::format("### Run {}\n\nIts receipts could not be read for this report.\n\n",
                       as_code(id.substr(0, receipt::kShortRunIdSize)));
  }
}

}  // namespace

struct RangeReport::Gathered {
  struct Commit {
    bool passed = false;
    Entry entry;
  };
  struct Run {
    std::string id;
    evidence::TrustedLine line;
  };

  // A later line's evidence has all of an earlier one's, and may disclose more.
  void add_line(const evidence::TrustedLine& line) {
    for (const std::string& id : line.runs) {
      if (const auto known = std::ranges::find(newest, id, &Run::id); known != newest.end()) {
        known->line = line;
      } else if (runs.insert(id).second) {
        newest.push_front({id, line});
        newest.resize(std::min(newest.size(), kMostRunsTold));
      }
    }
  }

  [[nodiscard]] std::string write_commits(size_t room) {
    const auto attempt = [&](const LeftOut& left_out) {
      Listing listing{.is_all = commits.size() == passed + failed};
      std::ranges::transform(commits, std::back_inserter(listing.entries), &Commit::entry);
      return listing.write(room, left_out);
    };
    bool fits = true;
    std::string text = attempt([&](size_t) {
      fits = false;
      return "";
    });
    if (!fits) {
      std::ranges::stable_sort(commits, {}, &Commit::passed);
      text = attempt([&](size_t shown) {
        const uint64_t failing = failed - std::min({failed, shown, kMostCommitsKept});
        return fmt::format("{} Of those, {} failed.",
                           say_left_out(passed + failed - shown, "commit"),
                           failing == 0 ? "none" : sys::with_commas(failing));
      });
    }
    return "### Commits\n\n" + text;
  }

  Parts parts;
  std::vector<Commit> commits;
  size_t passed = 0;
  size_t failed = 0;
  std::set<std::string> runs;
  std::deque<Run> newest;
};

RangeReport::RangeReport() : gathered_(std::make_unique<Gathered>()) {}
RangeReport::~RangeReport() = default;

void RangeReport::add(const evidence::CommitVerdict& verdict) {
  Gathered& all = *gathered_;
  const bool passed = verdict.passed();
  for (const changes::Finding& finding : verdict.checks) {
    // The list of commits has their origins.
    if (finding.check != "origin" || !finding.holds || finding.is_allowed) {
      all.parts.add(finding, verdict.commit);
    }
  }
  if (++(passed ? all.passed : all.failed) <= kMostCommitsKept) {
    const std::string label = fmt::format("{:<4} {:.12} {} ", passed ? "ok" : "FAIL",
                                          verdict.commit, describe_origin(verdict));
    all.commits.push_back({passed, {label, verdict.subject}});
  }
  for (const evidence::TrustedLine& line : verdict.lines) {
    all.add_line(line);
  }
}

std::string RangeReport::write(const evidence::AuditedRange& range, const std::string& counts,
                               const std::string& error, const Host& host) {
  Gathered& all = *gathered_;
  if (all.commits.empty()) {
    return report_on_error(error);
  }
  std::string scope =
      fmt::format("{}, {}.", as_code(fmt::format("{:.12}..{:.12}", range.base, range.tip)),
                  all.failed == 0 ? "with " + counts
                                  : fmt::format("in which {} of {} failed", all.failed,
                                                sys::counted(all.passed + all.failed, "commit")));
  scope += range.expectations.empty() ? "" : " Judged by " + as_code(range.expectations) + ".";
  if (!error.empty()) {
    scope += " The gate stopped before the end of the range.";
    all.parts.add({"gate", false, error}, "");
  }
  all.parts.runs = all.runs.size();
  all.parts.write_run = [&](size_t age, size_t room) {
    return write_stored_run(all.newest.at(age).id, all.newest.at(age).line, host, room);
  };
  all.parts.write_commits = [&](size_t room) { return all.write_commits(room); };
  return all.parts.write(error.empty() && all.failed == 0, scope);
}

std::string report_on_export(const changes::GateVerdict& verdict, const Host& host) {
  Parts parts{.runs = verdict.runs.size()};
  for (const changes::Finding& finding : verdict.findings) {
    parts.add(finding, "");
  }
  parts.write_run = [&](size_t age, size_t room) {
    return write_run(
        verdict.runs.at(parts.runs - 1 - age), [](const std::string&) { return sys::Fd(); }, host,
        room);
  };
  return parts.write(verdict.passed(),
                     verdict.runs.empty()
                         ? "The receipts cannot be trusted, so nothing of them is shown."
                         : "The gate judged an export, and no commit.");
}

std::string report_on_error(const std::string& error) {
  Parts parts;
  parts.add({"gate", false, error}, "");
  return parts.write(false, "Nothing was checked.");
}

}  // namespace runwax::review
