#pragma once

#include <optional>

#include "runwax/egress/relay.hpp"
#include "runwax/layout/secrets.hpp"

// The supervisor's side of the egress relay, which `create` prepares.
namespace runwax::supervisor {

// A run's way out, from `create` to the exit receipt. Without rules it makes and starts nothing.
class Egress {
 public:
  // /etc/resolv.conf is left to `prepare`.
  explicit Egress(const plan::Plan& plan);

  // In `create`, before the layout is finished.
  void prepare(layout::Layout& layout, runtime::Additions& additions) const;
  // The one that the supervisor needs.
  [[nodiscard]] int descriptor() const { return outer_end_.get(); }

  // These are the supervisor's. The first leaves its failure to the second, which refuses the run.
  void start(const site::Directories& directories);
  void await_ready();
  // When bytes last moved, either way, on a connection to an allowed place. It never blocks, and
  // any thread may call it once `start` has returned.
  [[nodiscard]] std::optional<egress::Clock::time_point> last_traffic() const;
  // The exit receipt's `egress`. After a limit, the last bytes get no time to go out.
  receipt::Traffic finish(bool hit_limit, const layout::Secrets& secrets);

 private:
  egress::Settings settings_;
  std::optional<policy::Proxy> proxy_;
  // The guard sends its network namespace through these.
  sys::Fd outer_end_;
  sys::Fd inner_end_;
  std::optional<egress::TrafficClock> clock_;
  std::optional<egress::Relay> relay_;
  std::optional<std::string> failure_;
};

}  // namespace runwax::supervisor
