#pragma once

#include <map>
#include <string>

#include "runwax/changes/compare.hpp"
#include "runwax/changes/patch.hpp"

// A patch as two versions of each file, from which other patches can be made. For the verbs `diff`
// and `apply`.
namespace runwax::changes {

struct Step {
  Version from;
  Version to;
};

using Steps = std::map<std::string, Step>;  // by path

bool are_alike(const Version& one, const Version& other);

// The steps borrow the originals' file and the spool.
Steps read_steps(int patch, int originals, int spool);

// From what one patch made of an input to what another made of the same.
Steps steps_between(const Steps& from, Steps to);

Patch write_steps(const site::PrivateDirectory& data, const Steps& steps, const Claim& claim);

}  // namespace runwax::changes
