#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "runwax/runtime/exec.hpp"
#include "session.hpp"

// How `exec` gets into a planned container: through a socket of the supervisor, which lends it the
// run's namespaces, Landlock rules and secrets, and then treats its process like the first.
namespace runwax::planned {

// Listening.
sys::Fd make_door(const state::Entry& entry);

// What an `exec` is lent.
struct Boundary {
  // Opens the namespaces of the held workload, which later could change some of its own.
  static Boundary of(pid_t workload, int ruleset, std::vector<std::string> secret_variables);
  void send(int link) const;
  static Boundary receive(int link);

  sys::Fd supervisor_user_namespace;
  sys::Fd ruleset;  // empty without Landlock
  runtime::Destination destination;
  std::vector<std::string> secret_variables;
};

sys::Fd knock(const state::Entry& entry);
void send_session(int link, Streams& streams, const json::Value& expected_process);

// The supervisor's side. Its threads use it until the process exits, so it is never destroyed.
class Doorkeeper {
 public:
  // `shelter` gets each process while it is held, and may refuse it.
  Doorkeeper(sys::Fd door, Boundary boundary, json::Value oci_state, json::Value expected_boundary,
             Meter& meter, const SecretTexts& secrets, std::function<void(pid_t)> shelter);

  // Once the container is empty: lets go of its namespaces, and admits no more.
  void close();

 private:
  void admit_all();
  void attend(sys::Fd link);

  sys::Fd door_;
  Boundary boundary_;
  json::Value oci_state_;
  json::Value expected_boundary_;
  json::Value namespaces_ = json::object();
  Meter& meter_;
  const SecretTexts& secrets_;
  std::function<void(pid_t)> shelter_;
  Flag closed_;
  std::thread thread_;
};

}  // namespace runwax::planned
