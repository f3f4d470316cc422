#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runwax/spec/config.hpp"

// The annotations that instruct the runtime, most of which are crun's. Parsing a config accepts
// them all, since a running container's must still open; `create` judges them. For `runwax` and
// `runwax-plan`.
namespace runwax::spec {

inline constexpr std::string_view kKeepGroupsKey = "run.oci.keep_original_groups";
inline constexpr std::string_view kLabelOptionKey = "run.oci.mount_context_type";
inline constexpr std::string_view kKnownCallsKey = "run.oci.seccomp_fail_unknown_syscall";

// Why runwax cannot do what this annotation of the config asks, and what would do instead. Nothing
// if it can, or if the annotation asks nothing of a runtime.
std::optional<std::string_view> why_unsupported(const Config& config, std::string_view key,
                                                std::string_view value);
void require_supported_annotations(const Config& config);

// As crun reads a switch: any value but "0" turns it on.
bool is_switched_on(const Config& config, std::string_view key);
// The mount option that gives a filesystem `linux.mountLabel`.
std::string_view label_option(const Config& config);
// Whether it sets a property of systemd's scope, other than those that podman and CRI-O always
// set, which only say how and when the scope is stopped.
bool steers_systemd(std::string_view key);

}  // namespace runwax::spec
