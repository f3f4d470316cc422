#pragma once

#include <string>

#include "runwax/sys/root.hpp"

// Where the links of an image lead, as its workload would spell the path. For `create`.
namespace runwax::layout {

// `file` was opened through `root`.
std::string path_in(const sys::Root& root, int file);

// `path` itself if `root` lacks it.
std::string real_path_in(const sys::Root& root, const std::string& path);

}  // namespace runwax::layout
