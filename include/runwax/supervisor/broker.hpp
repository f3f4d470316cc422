#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/broker/process.hpp"
#include "runwax/layout/secrets.hpp"
#include "runwax/receipt/model_use.hpp"

// A run's broker, from `create` to the exit receipt. If the plan needs none, there is no process,
// and each call does nothing.
namespace runwax::supervisor {

class Broker {
 public:
  // Returns at once.
  explicit Broker(const plan::AcceptedPlan& plan);

  // In `create`, in this order.
  layout::Secrets await_placeholders();
  // Gives the marks of its secrets.
  layout::Secrets place_trust(layout::Layout& layout);
  [[nodiscard]] const std::optional<digest::Digest>& ca_file() const { return ca_file_; }
  // Those that the supervisor needs.
  [[nodiscard]] std::vector<int> descriptors() const;
  void disown();

  // The rest is the supervisor's. The relay is to send its connections to `handoffs`.
  void begin(const site::PrivateDirectory& data, const std::string& run_id, int traffic_clock,
             int bell);
  // A Refusal if it cannot serve.
  void await_ready();
  [[nodiscard]] bool exists() const { return process_.has_value(); }
  [[nodiscard]] int handoffs() const { return handoffs_.get(); }

  // For one thread at a time. The first fails if the broker does not answer.
  broker::Report report();
  egress::Backlog drain(std::chrono::milliseconds time);
  // Its `traffic` is not complete if the broker has failed.
  broker::Report finish();
  // After `finish`: one or the other.
  [[nodiscard]] std::optional<receipt::Transcript> seal_transcript() const;
  void drop_transcript(const site::PrivateDirectory& data, const std::string& run_id) const;

  // For the thread that holds the run to its budget; neither blocks. A broker that has died has
  // used an unknown number of tokens.
  [[nodiscard]] int spending_news() const { return spending_news_.get(); }
  receipt::Spending spending();

 private:
  const plan::AcceptedPlan& plan_;
  std::optional<broker::Process> process_;
  std::optional<digest::Digest> ca_file_;
  bool is_serving_ = false;
  sys::Fd handoffs_;
  sys::Fd transcript_;
  sys::Fd spending_news_;
  receipt::Spending spending_;
  std::optional<broker::Report> last_report_;
};

}  // namespace runwax::supervisor
