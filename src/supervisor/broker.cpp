#include "runwax/supervisor/broker.hpp"

#include <fcntl.h>

#include "runwax/changes/transcript_file.hpp"
#include "runwax/layout/trust.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::supervisor {
namespace {

constexpr std::chrono::seconds kTimeForTranscript{60};

// A variable of the engine's that a placeholder replaces never reaches the workload.
std::vector<std::string> variables_that_stay(const plan::AcceptedPlan& plan) {
  std::vector<std::string> variables = plan.process().env;
  for (const auto& [name, secret] : plan.secrets) {
    const std::string start = secret.variable + "=";
    std::erase_if(variables, [&](const std::string& one) { return one.starts_with(start); });
  }
  return variables;
}

}  // namespace

Broker::Broker(const plan::AcceptedPlan& plan) : plan_(plan) {
  if (auto places = plan.brokered(); !places.empty()) {
    process_.emplace(broker::Setup{plan.secrets, plan.requests, std::move(places), plan.ca_file,
                                   plan.limits["tokens"], plan.process().args,
                                   variables_that_stay(plan)});
  }
}

layout::Secrets Broker::await_placeholders() {
  layout::Secrets placeholders;
  if (process_) {
    for (auto& [name, text] : process_->await_placeholders()) {
      placeholders.push_back({name, plan_.secrets.at(name).variable, std::move(text)});
    }
  }
  return placeholders;
}

layout::Secrets Broker::place_trust(layout::Layout& layout) {
  layout::Secrets marked;
  if (process_) {
    const broker::Ready ready = process_->await_ready();
    ca_file_ = ready.ca_file;
    layout::place_trust(plan_, ready.authority, layout);
    for (const auto& [name, mark] : ready.marks) {
      marked.push_back({.name = name, .mark = mark});
    }
  }
  return marked;
}

std::vector<int> Broker::descriptors() const {
  return process_ ? process_->descriptors() : std::vector<int>();
}

void Broker::disown() {
  if (process_) {
    process_->disown();
  }
}

void Broker::begin(const site::PrivateDirectory& data, const std::string& run_id, int traffic_clock,
                   int bell) {
  auto [relays_end, brokers_end] = sys::make_socket_pair();
  handoffs_ = std::move(relays_end);
  sys::Pipe news = sys::make_pipe();
  for (const int end : {news.read.get(), news.write.get()}) {
    sys::check(::fcntl(end, F_SETFL, O_NONBLOCK), "prepare the broker");
  }
  std::vector descriptors{brokers_end.get(), traffic_clock, bell, news.write.get()};
  broker::Begin order;
  if (plan_.counts_tokens()) {
    transcript_ = changes::create_transcript(data, run_id);
    order.room_for_transcript = changes::room_for_transcript(transcript_.get());
    descriptors.push_back(transcript_.get());
  }
  process_.value().begin(order, descriptors);
  if (plan_.limits["tokens"] && plan_.counts_tokens()) {
    spending_news_ = std::move(news.read);
  }
}

void Broker::await_ready() {
  if (process_) {
    process_->await_begun();
    is_serving_ = true;
  }
}

broker::Report Broker::report() {
  return process_ && is_serving_ ? process_->conversation().counts()
                                 : broker::Report{{.complete = true}};
}

egress::Backlog Broker::drain(std::chrono::milliseconds time) {
  return process_ && is_serving_ ? process_->conversation().drain(time) : egress::Backlog();
}

broker::Report Broker::finish() {
  if (!process_ || !is_serving_) {
    process_.reset();
    return report();
  }
  try {
    last_report_ =
        process_->conversation().ask<broker::Report>({.finish = true}, kTimeForTranscript);
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("the broker's counts are lost: {}", error.what()));
  }
  process_->stop();
  return last_report_.value_or(broker::Report{});
}

std::optional<receipt::Transcript> Broker::seal_transcript() const {
  if (!transcript_ || !last_report_) {
    return std::nullopt;
  }
  return receipt::Transcript{changes::seal_transcript(transcript_.get()), last_report_->recorded,
                             last_report_->omitted};
}

void Broker::drop_transcript(const site::PrivateDirectory& data, const std::string& run_id) const {
  if (transcript_) {
    changes::remove_transcript(data, run_id);
  }
}

receipt::Spending Broker::spending() {
  for (receipt::Spending next; spending_news_;) {
    const ssize_t size = ::read(spending_news_.get(), &next, sizeof next);
    if (size < 0) {
      break;
    }
    if (size == sizeof next) {
      spending_ = next;
    } else {
      spending_.unknown += last_report_ ? 0 : 1;
      spending_news_.reset();
    }
  }
  return spending_;
}

}  // namespace runwax::supervisor
