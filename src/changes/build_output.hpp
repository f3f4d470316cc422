#pragma once

#include <string>

#include "runwax/views/baseline.hpp"

// Tells what tools made from what is work, among the new files that git does not see. This runs in
// the differ.
namespace runwax::changes {

// By the marks that caches and virtual environments leave in their directories.
bool is_marked_as_output(const views::Baseline& baseline, int view, const views::Entry& entry);
// By a name that is usual for it.
bool is_named_as_output(const views::Entry& entry);
// Whether the path leads through a directory of packages, which tools run and nobody reads.
bool lies_among_packages(std::string_view path);

}  // namespace runwax::changes
