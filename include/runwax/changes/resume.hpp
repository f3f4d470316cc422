#pragma once

#include "runwax/changes/store.hpp"
#include "runwax/changes/stored_input.hpp"
#include "runwax/git/selection.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/wording.hpp"

// Fills the view of a run that continues another: with the input of the line's first run, and the
// earlier run's changes over it. The baseline stays that input, so each change set of a line holds
// the work of all its runs so far. For `create`.
namespace runwax::changes {

struct EarlierView {
  ChangeSet set;
  sys::Fd bundle;
  sys::Fd input;  // the directory
};

struct EarlierRun {
  receipt::Continues link;
  std::string first;  // the run that began the line
  std::map<std::string, EarlierView> views;
  sys::Fd kept;  // empty if it kept nothing
  sys::Fd lock;  // against `drop` and `prune`
};

// Makes a refusal of any other failure to continue the run of that name.
template <typename Step>
auto with_earlier(const std::string& name, const Step& step) {
  try {
    return step();
  } catch (const Refusal&) {
    throw;
  } catch (const sys::Error& error) {
    throw Refusal(code::kContinueDenied,
                  fmt::format("run {} cannot be continued: {}", sys::quoted(name), error.what()),
                  "name another from `runwax runs`, or start a new container that continues none",
                  "the run that the plan names cannot be continued");
  }
}

struct ResumePlaces {
  int source = -1;  // on the host. Only the ignored files that a copy had come from there
  int view = -1;
  int room = -1;  // an empty directory on the data directory's filesystem
};

struct ResumedView {
  Input input;
  git::ViewRepositories repositories;
  views::Measurement measurement;  // of all that the view holds now
  receipt::Continued continued;
};

// The caller has one thread.
ResumedView resume_view(const EarlierView& earlier, const git::SourceRules& rules,
                        const ResumePlaces& places);

}  // namespace runwax::changes
