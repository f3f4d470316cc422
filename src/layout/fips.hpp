#pragma once

#include "runwax/layout/layout.hpp"

// What podman and CRI-O give a container on a host in FIPS mode, made from the image alone. For
// `create`.
namespace runwax::layout {

void place_fips_policy(const plan::AcceptedPlan& plan, Layout& layout);
// `directory` is to be the run's /run/secrets.
void add_fips_marker(const plan::AcceptedPlan& plan, int directory);

}  // namespace runwax::layout
