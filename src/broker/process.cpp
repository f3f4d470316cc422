#include "runwax/broker/process.hpp"

#include <linux/capability.h>

#include <csignal>

#include "runwax/sys/process.hpp"

namespace runwax::broker {
namespace {

constexpr std::chrono::seconds kTimeToStart{30};
constexpr size_t kMaxGreetingBytes = size_t{1} << 20;

// Whoever stops the run, or all that an engine has started, must not cost it its counts. The broker
// ends when its orders do.
void become_broker() {
  sigset_t all;
  sigfillset(&all);
  sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
  sys::check(::setsid(), "start a session");
  cell::become({"runwax-broker"}, {}, std::array{CAP_SYS_ADMIN});
}

template <typename Result>
Result receive(cell::Helper& helper) {
  try {
    return helper.receive<Result>(kTimeToStart, kMaxGreetingBytes);
  } catch (const sys::Error& error) {
    throw Refusal(code::kControlMissing, fmt::format("start the broker: {}", error.what()),
                  "mend that, or see `runwax doctor`", "the broker could not be started");
  }
}

}  // namespace

Process::Process(const Setup& setup) : helper_({}, become_broker), process_(helper_.release()) {
  helper_.send(setup);
}

std::map<std::string, std::string> Process::await_placeholders() {
  auto greeting = receive<Greeting>(helper_);
  if (greeting.refusal) {
    throw Refusal(*greeting.refusal);
  }
  return std::move(greeting.placeholders);
}

Ready Process::await_ready() {
  return receive<Ready>(helper_);
}

void Process::await_begun() {
  receive<bool>(helper_);
}

void Process::stop() noexcept {
  sys::discard_process(std::move(process_));
}

}  // namespace runwax::broker
