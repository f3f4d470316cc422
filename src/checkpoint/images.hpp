#pragma once

#include <string>
#include <vector>

// The files that we keep beside CRIU's in a checkpoint's directory. For `runwax-plan`.
namespace runwax::checkpoint {

// Before CRIU writes there, so that a half-replaced checkpoint is never restored.
void mark_unfinished(const std::string& images);
// Stores the container's `Facts::streams`, and syncs everything: CRIU may end the processes next.
void finish_images(const std::string& images, const std::vector<std::string>& streams);
// Gives those streams. Fails unless the checkpoint is finished and has all its memory.
std::vector<std::string> check_images(const std::string& images);

}  // namespace runwax::checkpoint
