#include "runwax/cli/operator_verbs.hpp"

#include <vector>

#include "runwax/cli/dispatch.hpp"
#include "runwax/cli/runtime_verbs.hpp"

namespace runwax::cli {
namespace {

std::vector<Verb> operator_verbs() {
  return {
      {"agent", "run an agent on a private copy of this project", agent_verb},
      {"login", "store an agent's key, which no run ever holds", login_verb},
      {"setup", "make the key, the journal and a starter policy", setup_verb},
      {"check", "hold the policy, and a plan, to the rules of create", check_verb},
      {"doctor", "try each control on this host", doctor_verb},
      {"digest", "print the digest of a file or a tree", digest_verb},
      {"receipt list", "list the runs in the journal", receipt_list_verb},
      {"receipt show", "show what a run could do, what it used and how it ended",
       receipt_show_verb},
      {"receipt export", "print signed receipts, one a line", receipt_export_verb},
      {"receipt verify", "check the signatures and the chain of the journal or an export",
       receipt_verify_verb},
      {"receipt ack", "record that receipts up to an anchor are safe elsewhere", receipt_ack_verb},
      {"key rotate", "change the signing key", key_rotate_verb},
      {"prune", "remove stopped containers, old change sets and acknowledged receipts", prune_verb},
      {"runs", "list this project's runs, and what became of their changes", runs_verb},
      {"watch", "follow a live run: its traffic, its changes and its limits", watch_verb},
      {"log", "print what a run asked its model, and the tool calls that it got", log_verb},
      {"allow", "let a live run reach one more place", allow_verb},
      {"extend", "give a live run more time", extend_verb},
      {"drop", "throw a run's changes away", drop_verb},
      {"diff", "print what a run changed, as a patch", diff_verb},
      {"apply", "verify a run's changes, and apply all of them or none", apply_verb},
      {"branch", "make a branch of a run's commits, and of what it left uncommitted", branch_verb},
      {"gate", "judge an exported run and its patch, or a range of commits", gate_verb},
      {"enroll", "give a directory an alias of its own", enroll_verb},
      {"library add", "store a tree under its digest", library_add_verb},
      {"library list", "list the stored trees", library_list_verb},
      {"library remove", "remove a stored tree", library_remove_verb},
      {"__complete", "", complete_verb},
  };
}

}  // namespace

std::span<const Verb> all_verbs() {
  static const std::vector<Verb> verbs = [] {
    std::vector<Verb> all = operator_verbs();
    for (Verb& verb : all) {
      verb.usage_code = 2;
      verb.for_engines = false;
    }
    all.insert(all.begin(),
               {{"checkpoint", "save a container's processes to files", checkpoint_verb},
                {"restore", "make a container from a checkpoint, and let it go on", restore_verb}});
    all.insert(all.begin(), runtime_verbs().begin(), runtime_verbs().end());
    return all;
  }();
  return verbs;
}

}  // namespace runwax::cli
