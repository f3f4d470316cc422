#pragma once

#include <string>
#include <string_view>

// Says which option a filesystem refused, since mount(2) does not. For the container's process.
namespace runwax::init {

// `type` is empty if it is not known, and `data` has the options as mount(2) took them.
[[noreturn]] void fail_to_mount(int code, std::string_view action, const std::string& type,
                                std::string_view data);

}  // namespace runwax::init
