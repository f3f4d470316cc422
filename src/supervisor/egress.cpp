#include "runwax/supervisor/egress.hpp"

#include <algorithm>

#include "runwax/receipt/base64.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/socket.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::supervisor {
namespace {

constexpr const char* kResolverFile = "/etc/resolv.conf";
constexpr std::chrono::milliseconds kTimeForLastBytes{2000};
constexpr size_t kTellingLength = 12;

// What is left of a value in a name, whose case is lost and whose labels are short.
std::string letters_and_digits(std::string_view text) {
  std::string kept = sys::lower_case(text);
  std::erase_if(kept, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return kept;
}

bool holds_part_of(const std::string& name, const std::string& value) {
  const size_t length = std::min(kTellingLength, value.size());
  for (size_t start = 0; length > 0 && start + length <= name.size(); ++start) {
    if (value.find(std::string_view(name).substr(start, length)) != std::string::npos) {
      return true;
    }
  }
  return false;
}

// The workload chooses the names, and could so have a secret signed into the journal. What the
// policy wrote stays, so that the receipt still says where a connection went.
std::string without_secret(const std::string& name, const layout::Secrets& secrets,
                           const std::vector<policy::EgressRule>& rules) {
  std::string suffix;
  for (const policy::EgressRule& rule : rules) {
    const bool is_suffix = rule.kind == policy::EgressRule::Kind::kSuffix;
    if (name == (is_suffix ? "*." : "") + rule.host) {
      return name;
    }
    if (is_suffix && rule.host.size() >= suffix.size() && name.ends_with("." + rule.host)) {
      suffix = "." + rule.host;
    }
  }
  for (const policy::SecretValue& secret : secrets) {
    if (holds_part_of(letters_and_digits(name), letters_and_digits(secret.core()))) {
      return fmt::format("[secret {}]{}", secret.name, suffix);
    }
  }
  return name;
}

}  // namespace

Egress::Egress(const plan::Plan& plan) {
  for (const auto& [name, rules] : plan.egress) {
    settings_.rules.insert(settings_.rules.end(), rules.begin(), rules.end());
  }
  if (!settings_.rules.empty()) {
    proxy_ = plan.proxy;
    std::tie(outer_end_, inner_end_) = sys::make_socket_pair();
  }
}

void Egress::prepare(layout::Layout& layout, runtime::Additions& additions) const {
  if (settings_.rules.empty()) {
    return;
  }
  layout.add_own_file(kResolverFile, egress::resolver_configuration());
  // From outside, a caller without privilege cannot open the namespace of a process that is not
  // dumpable.
  const auto hand_over = [end = inner_end_.get()](const launch::Descriptors& descriptors) {
    const sys::Fd network = sys::open_file(descriptors.procfs, "self/ns/net", O_RDONLY);
    sys::send_with_fds(end, "n", std::array{network.get()});
  };
  additions.descriptors.push_back(inner_end_.get());
  additions.before_workload.add("egress", launch::Call{hand_over});
}

void Egress::start(const site::Directories& directories) {
  if (settings_.rules.empty()) {
    return;
  }
  try {
    settings_.hidden = {directories.config.path(), directories.data.path()};
    if (proxy_) {
      // Read only now, so that neither the guard's memory nor the differ's has them.
      settings_.proxy = {
          proxy_->host, proxy_->port, proxy_->resolves_names,
          proxy_->credentials.empty()
              ? ""
              : "Basic " + receipt::to_base64(policy::read_proxy_credentials(*proxy_))};
    }
    const sys::Received handed = sys::receive_with_fds(outer_end_.get(), 1);
    relay_.emplace(handed.fds.at(0).get(), settings_, clock_.emplace());
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
}

void Egress::await_ready() {
  try {
    if (relay_) {
      relay_->await_ready();
    }
  } catch (const sys::Error& error) {
    relay_.reset();
    failure_ = error.what();
  }
  if (failure_) {
    throw Refusal(code::kControlMissing, *failure_, "mend that, or leave out io.runwax.plan.egress",
                  "the egress relay could not be started");
  }
}

std::optional<egress::Clock::time_point> Egress::last_traffic() const {
  return clock_ ? clock_->last_traffic() : std::nullopt;
}

receipt::Traffic Egress::finish(bool hit_limit, const layout::Secrets& secrets) {
  if (!relay_) {
    return {.complete = true};
  }
  receipt::Traffic traffic =
      relay_->finish(hit_limit ? std::chrono::milliseconds(0) : kTimeForLastBytes);
  relay_.reset();
  const auto clear_names = [&](auto& entries) {
    for (auto& entry : entries) {
      entry.name = without_secret(entry.name, secrets, settings_.rules);
    }
  };
  clear_names(traffic.reached);
  clear_names(traffic.refused);
  clear_names(traffic.failed);
  return traffic;
}

}  // namespace runwax::supervisor
