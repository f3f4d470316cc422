#include <algorithm>
#include <set>

#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/receipt/fleet.hpp"
#include "runwax/receipt/key_files.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

struct VerifyRequest {
  std::vector<std::string> files;
  std::optional<std::string> key_path;
  std::vector<receipt::Anchor> anchors;

  // The form of the report follows from the call, so that a script can count on it.
  [[nodiscard]] bool is_of_many() const {
    return files.size() > 1 || (files.size() == 1 && (receipt::is_folder(files[0]) ||
                                                      (key_path && receipt::is_folder(*key_path))));
  }
};

struct Verified {
  receipt::Verification verdict;
  std::vector<std::string> set_aside;
};

receipt::Verifier read_export(const VerifyRequest& request, const receipt::GivenKeys& keys) {
  receipt::Verifier verifier(keys, receipt::Shape::kEither, request.anchors);
  receipt::for_each_exported(request.files[0],
                             [&](const receipt::Receipt& one) { verifier.add(one); });
  return verifier;
}

receipt::GivenKeys key_of_host(const site::Site& site, const receipt::PublicKey& key) {
  return {.keys = {{key, sys::join_path(site.config.path(), receipt::kPublicKeyFile)}}};
}

Verified verify_requested(const Globals& globals, const VerifyRequest& request) {
  if (!request.files.empty() && request.key_path) {
    return {read_export(request, receipt::GivenKeys::read(*request.key_path)).finish()};
  }
  const site::Site site = open_settled_site(globals);
  if (!request.files.empty()) {
    const receipt::GivenKeys keys = key_of_host(site, receipt::load_public_key(site.config));
    receipt::Verifier verifier = read_export(request, keys);
    const receipt::Snapshot journal(site.data);
    return {verifier.finish(&journal)};
  }
  const auto journal = request.key_path ? receipt::Snapshot(site.data) : receipt::Snapshot(site);
  const receipt::GivenKeys keys = request.key_path ? receipt::GivenKeys::read(*request.key_path)
                                                   : key_of_host(site, journal.public_key());
  return {receipt::verify_journal(journal, keys, request.anchors),
          journal.segments().list_set_aside()};
}

json::Value with_extent(json::Value report, const receipt::Verification& verdict) {
  report.add("receipts", verdict.count);
  report.add("first", verdict.last ? json::Value(verdict.first_sequence) : nullptr);
  report.add("anchor", verdict.last ? json::Value(verdict.last->text()) : nullptr);
  report.add("gapless", verdict.gapless);
  report.add("key", verdict.signer ? json::Value(sys::printable(verdict.signer->file)) : nullptr);
  return report;
}

json::Value with_verdict(json::Value head, const receipt::Verification& verdict) {
  const bool one_run = !verdict.run.empty();
  json::Value report = with_extent(std::move(head), verdict);
  report.add("run", one_run ? json::Value(sys::printable(verdict.run)) : nullptr);
  report.add("run_ended", one_run ? json::Value(verdict.run_ended) : nullptr);
  return report;
}

std::string describe_count(const receipt::Verification& verdict) {
  return "verified " + sys::counted(verdict.count, "receipt");
}

std::string describe_extent(const receipt::Verification& verdict) {
  if (!verdict.run.empty()) {
    return fmt::format(
        "run {}, {}{}", sys::printable(verdict.run),
        verdict.run_ended ? "from start to end" : "whose end is not among them",
        verdict.earlier_runs == 0
            ? ""
            : ", after " + sys::counted(verdict.earlier_runs, "run") + " of its line");
  }
  return fmt::format("{} to {}, {}", verdict.first_sequence, verdict.last->sequence,
                     verdict.gapless ? "with no gap" : "but no whole chain");
}

void report_one(const VerifyRequest& request, const Verified& verified, bool as_json) {
  const receipt::Verification& verdict = verified.verdict;
  if (as_json) {
    json::Value report = with_verdict(json::object({{"ok", true}}), verdict);
    report.add("set_aside", json::array(verified.set_aside));
    return print_json(report);
  }
  std::string text = fmt::format("{} in the {}{}", describe_count(verdict),
                                 request.files.empty() ? "journal" : "export",
                                 verdict.last ? ": " + describe_extent(verdict) : "");
  for (const std::string& path : verified.set_aside) {
    text += "\na torn line was set aside as " + sys::printable(path);
  }
  sys::write_all(STDERR_FILENO, text + "\n");
  print(verdict.last ? verdict.last->text() + "\n" : "");
}

struct VerifiedFleet : receipt::FleetVerdict {
  std::vector<std::string> unused_keys;
  std::vector<std::string> passed_over;
};

VerifiedFleet verify_many(const VerifyRequest& request) {
  const auto keys = receipt::GivenKeys::read(*request.key_path);
  const auto exports = receipt::GivenExports::find(request.files);
  VerifiedFleet fleet{receipt::verify_fleet(exports.files, keys, request.anchors)};
  std::set<std::string> signers;
  for (const receipt::ExportVerdict& one : fleet.exports) {
    signers.insert(one.verdict.signer ? one.verdict.signer->file : "");
  }
  // Keys and exports may share a folder.
  std::set<std::string> accounted_for(exports.files.begin(), exports.files.end());
  for (const receipt::TrustedKey& key : keys.keys) {
    accounted_for.insert(key.file);
    if (!signers.contains(key.file)) {
      fleet.unused_keys.push_back(key.file);
    }
  }
  for (const auto* list : {&keys.passed_over, &exports.passed_over}) {
    std::copy_if(list->begin(), list->end(), std::back_inserter(fleet.passed_over),
                 [&](const std::string& path) { return accounted_for.insert(path).second; });
  }
  return fleet;
}

json::Value fleet_to_json(const VerifiedFleet& fleet) {
  json::Value exports = json::array();
  for (const receipt::ExportVerdict& one : fleet.exports) {
    exports.push(with_verdict(json::object({{"file", one.file}}), one.verdict));
  }
  json::Value nodes = json::array();
  for (const receipt::Verification& node : fleet.nodes) {
    nodes.push(with_extent(json::object(), node));
  }
  return json::object({{"ok", true},
                       {"exports", exports},
                       {"nodes", nodes},
                       {"unused_keys", json::array(fleet.unused_keys)},
                       {"passed_over", json::array(fleet.passed_over)}});
}

void report_many(const VerifiedFleet& fleet, bool as_json) {
  if (as_json) {
    return print_json(fleet_to_json(fleet));
  }
  std::vector<std::vector<std::string>> rows{{"EXPORT", "KEY", "ANCHOR", "HOLDS"}};
  for (const auto& [file, verdict] : fleet.exports) {
    rows.push_back({file, verdict.signer->file, verdict.last->text(), describe_extent(verdict)});
  }
  print_table(rows);
  std::string text;
  for (const receipt::Verification& node : fleet.nodes) {
    text += fmt::format("{} of {}: {}\n", describe_count(node), sys::printable(node.signer->file),
                        describe_extent(node));
  }
  for (const std::string& path : fleet.unused_keys) {
    text += fmt::format("no export is signed by {}\n", sys::printable(path));
  }
  for (const std::string& path : fleet.passed_over) {
    text += fmt::format("passed over {}\n", sys::printable(path));
  }
  sys::write_all(STDERR_FILENO, text);
}

int report_problems(const std::vector<std::string>& problems, bool as_json) {
  if (as_json) {
    print_json(json::object(
        {{"ok", false}, {"error", problems.front()}, {"problems", json::array(problems)}}));
  }
  for (const std::string& problem : problems) {
    sys::log_error(problem);
  }
  return 1;
}

}  // namespace

int receipt_verify_verb(const Globals& globals, Arguments& arguments) {
  VerifyRequest request;
  std::vector<std::string> anchors;
  bool as_json = false;
  arguments.optional_operands("FILE", request.files,
                              "exports, folders of *.jsonl, or - for stdin; else the journal");
  arguments.option("--key PATH", request.key_path,
                   "the public key to trust, or a folder of NODE.pub; else this host's");
  arguments.option("--anchor ANCHOR", anchors, "a receipt that must be there, or come just before");
  arguments.flag("--json", as_json, "print JSON");
  arguments.describe(
      "Prints the last anchor, and on stderr what was verified. For a folder or several exports, "
      "it prints each export's key and last anchor.");
  arguments.example("This host's journal", "runwax receipt verify");
  arguments.example("An export, with the public key alone",
                    "runwax receipt export last > run.jsonl\n"
                    "runwax receipt verify run.jsonl --key ~/.config/runwax/signing.pub");
  arguments.example("The exports of many nodes, with a key for each",
                    "mkdir keys exports\n"
                    "cp ~/.config/runwax/signing.pub keys/node1.pub\n"
                    "runwax receipt export > exports/node1.jsonl\n"
                    "runwax receipt verify --key keys exports");
  arguments.parse();
  for (const std::string& anchor : anchors) {
    request.anchors.push_back(parse_anchor(anchor));
  }
  if (request.is_of_many() && !request.key_path) {
    throw UsageError("several exports need --key: give a folder with each node's signing.pub");
  }

  try {
    if (!request.is_of_many()) {
      report_one(request, verify_requested(globals, request), as_json);
    } else if (const VerifiedFleet fleet = verify_many(request); fleet.problems.empty()) {
      report_many(fleet, as_json);
    } else {
      return report_problems(fleet.problems, as_json);
    }
  } catch (const sys::Error& error) {
    return report_problems({error.what()}, as_json);
  }
  return 0;
}

}  // namespace runwax::cli
