#pragma once

#include "held_process.hpp"

#include "runwax/messages/hook.hpp"

// Finds out, in the hook, which program a held process is and as whom it runs.
namespace runwax::hook {

// A receipt's `executable`. Fails unless the process has the expected arguments, and refuses an
// entry program that has none of the `allowed` digests, if there are any.
receipt::Executable measure_program(const HeldProcess& process,
                                    const messages::ExpectedProcess& expected,
                                    const std::vector<digest::Digest>& allowed);

// A receipt's `user`.
receipt::User describe_user(const HeldProcess& process, const messages::ExpectedProcess& expected);

}  // namespace runwax::hook
