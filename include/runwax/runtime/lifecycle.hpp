#pragma once

#include "runwax/runtime/container.hpp"

// Starting, signalling and destroying a container. Each fails on one whose liveness is unknown. For
// `runwax` and `runwax-plan`.
namespace runwax::runtime {

void require_created(const Container& container);
// Lets a created container's workload run, unlocks the container, and runs the poststart hooks.
void start(Container& container);

enum class Reach { kFirstProcess, kAll };
void kill(const Container& container, int signal, Reach reach);

// Kills the container and waits until its first process has ended.
void stop(const Container& container);
// Stops it, undoes all that `create` made, and runs the poststop hooks.
void destroy(Container& container);

}  // namespace runwax::runtime
