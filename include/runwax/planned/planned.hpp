#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runwax/runtime/creation.hpp"
#include "runwax/runtime/exec.hpp"

// The lifecycle of a container whose config mentions a plan, or whose policy demands one.
namespace runwax::planned {

// Makes the container and its supervisor, or signs a refusal and fails with it. A container that
// the plan is not for, such as a pod's sandbox, is made as a plain one.
runtime::Created create(const std::string& config_dir, const runtime::CreateOptions& options,
                        const std::string& bundle, const json::Document& document);

// The process runs, after a receipt of its own, when the caller lets it. `document` is the file of
// `exec --process`, if there is one.
std::unique_ptr<runtime::PendingProcess> exec(const runtime::Container& container,
                                              runtime::ExecRequest request,
                                              const std::optional<json::Document>& document);

// For a stopped container whose supervisor died: signs `lost`.
void settle(const runtime::Container& container);

}  // namespace runwax::planned
