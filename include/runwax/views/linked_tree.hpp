#pragma once

#include <sys/stat.h>

#include <functional>
#include <string>

#include "runwax/views/tree.hpp"

// A second name for files that never change, so that they outlast their first at no cost. For
// `create`.
namespace runwax::views {

// Whether a file has so many names that it should get no more. ext4 allows 65,000.
bool has_many_names(const struct stat& status);

void link_file(int file, int directory, const std::string& name);

// Makes `name` in the directory, with a link to each file of `tree` that is not `left_out`. Anyone
// who can reach its directories may read them.
sys::Fd link_tree(int tree, int directory, const std::string& name,
                  const std::function<bool(const Entry&)>& left_out = {});

}  // namespace runwax::views
