#pragma once

#include <string>
#include <vector>

// A container can get our binary executed inside it, and then reach the file through /proc/PID/exe
// (CVE-2019-5736). So `runwax` and `runwax-plan` run from a copy or a mount that cannot be written
// whenever they enter one.
namespace runwax::runtime {

// Replaces the process with that program, run in such a way.
[[noreturn]] void execute_sealed(const std::string& program,
                                 const std::vector<std::string>& command_line);
// Returns once this process runs in such a way. For that it may have to be started again.
void ensure_sealed(const std::vector<std::string>& command_line);
// Call first in `main`.
void recognise_sealed_start();

}  // namespace runwax::runtime
