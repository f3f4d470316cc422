#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/git/base.hpp"
#include "runwax/git/end_of_run.hpp"

// The copy of a grant's source, with its repositories: the one entry to this folder for `create`,
// and for the verbs that measure a checkout.
namespace runwax::git {

struct CopiedSource {
  views::Measurement measurement;
  views::Entries entries;
  views::LeftOut left_out;
  std::optional<Base> base;  // nothing if no repository holds the source
  bool sha256 = false;
  ViewRepositories repositories;  // but for the view's path
};

// For the repositories of one view.
struct RepositoryRoom {
  const site::PrivateDirectory& data;
  // Makes an empty directory on the data directory's filesystem. Its `shared` is filled, and must
  // be mounted at `shared_target`.
  std::function<int()> make_directory;
  std::string shared_target;
};

// As `views::copy_listed`. The caller has one thread.
CopiedSource copy_source(int source, int destination_directory, const std::string& name,
                         const SourceRules& rules, const RepositoryRoom& room);

// What such a copy would measure, without its repositories.
views::Measurement measure_source(int source, const SourceRules& rules);
// And what it would have as its base.
std::optional<Base> base_of_source(int source, const SourceRules& rules);

}  // namespace runwax::git
