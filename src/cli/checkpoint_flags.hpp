#pragma once

#include <deque>

#include "runwax/checkpoint/checkpoint.hpp"
#include "runwax/cli/verb.hpp"

// What `checkpoint` and `restore` share. For `runwax-plan`.
namespace runwax::cli {

struct CheckpointFlags {
  std::string images;
  std::string work;
  std::string cgroups_mode;
  std::vector<std::string> empty_namespaces;
  bool lazy_pages = false;
  std::deque<std::pair<std::string, bool>> switches;

  void declare(Arguments& arguments);
  // Declares a flag that CRIU has under the same name.
  void pass_on(Arguments& arguments, const std::string& name, const std::string& help);
  [[nodiscard]] checkpoint::Options options(const Globals& globals) const;
};

}  // namespace runwax::cli
