#pragma once

#include <string>
#include <vector>

#include "runwax/sys/mount.hpp"

// SELinux's labels. An empty label asks for nothing, and costs nothing. For any process.
namespace runwax::sys {

// Fails unless the host has a policy, and the policy knows the label.
void require_usable_label(const std::string& label);

// Adds the option that gives every file of a new filesystem the label.
std::vector<FilesystemOption> with_label(std::vector<FilesystemOption> options,
                                         const std::string& label);

// For a filesystem that takes no such option. A symlink is not followed.
void set_label(const std::string& path, const std::string& label);
// All that lies beneath the directory, which nobody else may be changing.
void set_labels_beneath(int directory, const std::string& label);

// Whether the policy lets a process of that label read files that have the directory's. False if
// the kernel does not say.
bool may_read_files_like(const std::string& process_label, int directory);

}  // namespace runwax::sys
