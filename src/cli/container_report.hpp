#pragma once

#include "runwax/runtime/container.hpp"

// What the verbs `state` and `list` share. For `runwax` and `runwax-plan`.
namespace runwax::cli {

// One container as `state` and `list` print it. Any thread may ask.
json::Value container_report(const runtime::Container& container);

}  // namespace runwax::cli
