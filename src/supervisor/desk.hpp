#pragma once

#include <mutex>
#include <thread>

#include "runwax/messages/live.hpp"
#include "runwax/receipt/run.hpp"
#include "watch.hpp"

// Takes the orders of `allow`, `extend` and `watch`, on a thread of the supervisor that sleeps
// until one comes. It has each amendment signed before it lets it take effect.
namespace runwax::supervisor {

class Desk {
 public:
  struct Target {
    const site::Directories& directories;
    const receipt::Run& run;
    Egress& egress;
    Watch& watch;
    Notices* notices = nullptr;
  };

  // Listens at once, so that whoever finds the start receipt finds the socket too.
  explicit Desk(const Target& target);
  Desk(const Desk&) = delete;
  Desk& operator=(const Desk&) = delete;
  ~Desk() { close(); }

  // Once the run has started.
  void open();
  // Once the workload has ended. Waits for an amendment that is being signed.
  void refuse_amendments();
  // After `Egress::finish`, since a relay that an amendment has started dies with this thread.
  void close();

 private:
  void serve();
  void attend(int link);
  messages::LiveAnswer obey(const messages::LiveOrder& order);
  messages::LiveAnswer allow(const policy::EgressRule& rule);
  messages::LiveAnswer extend(sys::Duration more);
  messages::LiveAnswer amend(const receipt::Amend& amendment, const std::function<void()>& enact);

  Target target_;
  sys::Fd listener_;
  sys::Flag closed_;
  receipt::Names allowed_;
  std::mutex amending_;
  bool has_ended_ = false;
  std::thread thread_;
};

}  // namespace runwax::supervisor
