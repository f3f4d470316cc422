#pragma once

#include <array>
#include <string_view>

// The files of an image that differ from one container to the next. For `create` and `digest`.
namespace runwax::plan {

// Engines write these into a rootfs, so an image's digest leaves them out, and a run whose image is
// measured never sees the image's own.
inline constexpr std::array<std::string_view, 3> kRewrittenFiles{"/etc/hostname", "/etc/hosts",
                                                                 "/etc/resolv.conf"};

}  // namespace runwax::plan
