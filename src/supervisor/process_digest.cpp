#include "runwax/supervisor/process_digest.hpp"

#include <set>

#include "runwax/sys/text.hpp"

namespace runwax::supervisor {
namespace {

// Two runs that were asked for in the same way must agree, so what differs by itself is left out:
// the host name that the engine draws, and the home that runwax puts in place of one in a grant.
std::string as_asked_for(const std::string& variable, const plan::AcceptedPlan& plan) {
  if (variable == "HOSTNAME=" + plan.config.hostname) {
    return "HOSTNAME";
  }
  return variable.starts_with("HOME=") ? "HOME=" + plan.home.asked : variable;
}

std::string describe(const plan::PrivateMount& mount) {
  const auto text = [](const auto& number) { return number ? std::to_string(*number) : ""; };
  return fmt::format("{} {} {}:{}:{}", mount.copy_image ? "copy" : "empty",
                     mount.exec ? "exec" : "noexec", text(mount.uid), text(mount.gid),
                     text(mount.mode));
}

}  // namespace

ProcessDigest::ProcessDigest(const plan::AcceptedPlan& plan, const spec::StringPairs& engines_names)
    : input_(plan.stdin_strategy) {
  const spec::Process& process = plan.process();
  const spec::User& user = process.user;
  words_.push_back(fmt::format("user {}:{}", user.uid, user.gid));
  for (const gid_t group : std::set(user.additional_gids.begin(), user.additional_gids.end())) {
    words_.push_back(fmt::format("group {}", group));
  }
  for (const auto& [file, name] : engines_names) {
    words_.push_back(fmt::format("name {} {}", file, name));
  }
  words_.push_back("directory " + process.cwd);
  // An empty or noexec one on PATH makes another program run.
  for (const plan::PrivateMount& mount : plan.substitutes.directories) {
    const std::string form = describe(mount);
    // A plain copy of the working directory stands in for a grant where digests are taken.
    if (mount.destination != process.cwd || form != describe({.copy_image = true})) {
      words_.push_back(fmt::format("mount {} {}", form, mount.destination));
    }
  }
  if (!plan.substitutes.zone.empty()) {
    words_.push_back("zone " + digest::of_bytes(plan.substitutes.zone).text());
  }
  const plan::FipsMounts& fips = plan.substitutes.fips;
  for (const auto& [is_there, name] : {std::pair{fips.back_ends, "back-ends"},
                                       {fips.config, "config"},
                                       {fips.marker, plan::kFipsMarker}}) {
    if (is_there) {
      words_.push_back(fmt::format("fips {}", name));
    }
  }
  for (const std::string& variable : process.env) {
    words_.push_back("variable " + as_asked_for(variable, plan));
  }
}

digest::Digest ProcessDigest::finish(const digest::Digest& relayed,
                                     const std::string& added_hosts) const {
  using Input = policy::Stdin::Kind;
  std::string carried = relayed.text();
  if (input_.kind == Input::kYes || input_.kind == Input::kNo) {
    carried = input_.name();
  } else if (!input_.lines.empty()) {
    carried = digest::of_bytes(sys::join(input_.lines, "\n") + "\n").text();
  }
  std::vector<std::string> words = words_;
  if (!added_hosts.empty()) {
    words.push_back("hosts " + added_hosts);
  }
  words.push_back("stdin " + carried);
  return digest::of_words(words);
}

}  // namespace runwax::supervisor
