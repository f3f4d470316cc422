#pragma once

#include <cstdint>
#include <string>

#include "runwax/site/directories.hpp"

// A filesystem of a fixed size on the data directory's disk, which enforces the disk limit of the
// views in it. For `runwax-plan`.
namespace runwax::views {

// Whether this caller can have a filesystem image: it takes the host's root, loop devices and
// mkfs.ext4.
bool can_make_image();
// A detached ext4, nosuid and nodev. Its image has no name, and goes with the last mount.
// `label` is SELinux's, or empty.
sys::Fd make_image_filesystem(const site::PrivateDirectory& data, uint64_t size,
                              const std::string& label);

}  // namespace runwax::views
