#pragma once

#include <string>
#include <string_view>

#include "runwax/sys/file.hpp"

// Temporary files that do not pile up when their makers are killed. For any process.
namespace runwax::sys {

// Sixteen hex digits that will not come again. They are no secret.
std::string random_name();

// For reading and writing, on the directory's filesystem.
Fd make_nameless_file(int directory);
// The same in memory, with these bytes, to be read from its start.
Fd make_memory_file(std::string_view bytes = {});

// As `replace_file`, by way of `temporary`, which must not exist.
void replace_through(int directory, const std::string& temporary, const std::string& path,
                     std::string_view bytes, mode_t mode, Durability durability);

// As `replace_file`, for a directory whose writers all hold one lock. They share one temporary
// name, so each removes what a killed one left.
void replace_under_lock(int directory, const std::string& name, std::string_view bytes, mode_t mode,
                        Durability durability);
void remove_unfinished_replacement(int directory);

}  // namespace runwax::sys
