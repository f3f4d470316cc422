#pragma once

#include <string>
#include <vector>

#include "held_process.hpp"
#include "runwax/messages/hook.hpp"

// Each control of a run, as far as the held process shows it to be in force.
namespace runwax::hook {

class Controls {
 public:
  explicit Controls(std::vector<std::string> optional) : optional_(std::move(optional)) {}

  // `fault` says why the control is not achieved, and is empty if it is. Refuses the run if a
  // required one has a fault. No fault holds a host path, so it may go into the receipt.
  void record(const std::string& name, std::string_view mechanism, std::string_view fault,
              receipt::Evidence evidence = receipt::Evidence::kObserved);
  // Records a fault for each limit that is set and has no control yet, so that one which this hook
  // was never taught to check refuses the run.
  void record_unchecked(const policy::Limits& limits);
  [[nodiscard]] const json::Keyed<receipt::Control>& recorded() const { return recorded_; }

 private:
  std::vector<std::string> optional_;
  json::Keyed<receipt::Control> recorded_;
};

inline std::string_view unless(bool holds, std::string_view fault) {
  return holds ? "" : fault;
}

// `first` has the inodes of the first process's namespaces if this one is of an `exec`.
void check_namespaces(const HeldProcess& process, const std::optional<messages::Namespaces>& first,
                      Controls& controls);
// Also the `disk` limit, which is the size of the writable mounts.
void check_mounts(const HeldProcess& process, const std::vector<messages::ExpectedMount>& expected,
                  const messages::ExpectedBoundary& boundary, Controls& controls);
void check_process(const HeldProcess& process, const messages::ExpectedProcess& expected,
                   const messages::SelfTests& self_tests,
                   const messages::ExpectedBoundary& boundary, Controls& controls);
void check_limits(const HeldProcess& process, const messages::ExpectedBoundary& boundary,
                  Controls& controls);

}  // namespace runwax::hook
