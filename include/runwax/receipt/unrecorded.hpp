#pragma once

#include <functional>
#include <string>

#include "runwax/site/directories.hpp"

// Finds the runs that have change sets and no record: an earlier release wrote none, and a power
// cut may cost one. For `runwax-plan`.
namespace runwax::receipt {

// `record` returns whether it is done with that run. If it was with all, a bookmark in the index
// lets the next call look only at the runs that have had a receipt since.
void for_each_unrecorded(const site::PrivateDirectory& data,
                         const std::function<bool(const std::string&)>& record);

}  // namespace runwax::receipt
