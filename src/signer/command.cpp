#include "command.hpp"

#include <sys/stat.h>

#include "runwax/policy/signer.hpp"
#include "runwax/receipt/signer_messages.hpp"
#include "runwax/state/directories.hpp"
#include "runwax/sys/process_group.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::signer {
namespace {

constexpr size_t kMaxKeptOutput = 1024;

// Whatever the caller has, since engines give a runtime next to nothing.
std::vector<std::string> environment_of_command(const site::PrivateDirectory& config) {
  std::string home = config.path();
  try {
    home = state::home_directory();
  } catch (const sys::Error&) {  // NOLINT(bugprone-empty-catch): the user has no account
  }
  return {fmt::format("PATH={}", policy::kSignerPath), "HOME=" + home};
}

}  // namespace

std::string sign_by_command(const site::PrivateDirectory& config,
                            const receipt::OutsideSigner& outside, std::string_view message,
                            int caller) {
  // A file and no pipe, because OpenSSL asks for the size of what Ed25519 signs.
  const sys::Fd input = sys::make_memory_file(message);
  const auto prepare = [&] {
    ::umask(S_IRWXG | S_IRWXO);
    sys::check(::fchdir(config.fd()), "enter {}", config.path());
  };
  const sys::GroupResult result = sys::run_in_group({.path = outside.command[0],
                                                     .arguments = outside.command,
                                                     .environment = environment_of_command(config),
                                                     .input = input.get(),
                                                     .prepare = prepare,
                                                     .kept_bytes = kMaxKeptOutput,
                                                     .time = receipt::kTimeForCommand,
                                                     .stop = caller});
  // Its words may name a host path or worse, so they stay out of the receipt.
  const auto refusal = [&](std::string_view fault, std::string_view remedy) {
    const std::string_view words = sys::trim(result.errors.end);
    return Refusal(code::kSignerFailed,
                   fmt::format("the signer {} {}{}{}", sys::printable(outside.command[0]), fault,
                               words.empty() ? "" : ": ", sys::printable(words)),
                   remedy, "the signer failed");
  };
  if (!result.status || !result.status->success()) {
    throw refusal(result.status
                      ? fmt::format("failed ({})", result.status->describe())
                      : fmt::format("did not answer in {} s", receipt::kTimeForCommand.count()),
                  "mend it, and try it with `runwax check`");
  }
  auto accepted = outside.key.accept(message, result.output.end);
  if (!accepted) {
    throw refusal(fmt::format("wrote {}, and that is no signature by its public_key",
                              sys::counted(result.output.size, "byte")),
                  "have it write the signature alone, in binary, and name the matching key");
  }
  return std::move(*accepted);
}

}  // namespace runwax::signer
