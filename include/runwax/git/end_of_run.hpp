#pragma once

#include <optional>
#include <string>

#include "runwax/git/listing.hpp"
#include "runwax/git/made_repository.hpp"
#include "runwax/git/survey.hpp"

// Asks git what a workload left in a view. This runs in a cell that has the view, and the objects
// that it began with, where the workload had them.
namespace runwax::git {

// What `create` knew of a view's repositories.
struct ViewRepositories {
  // Null unless the view itself is the top of one.
  [[nodiscard]] const MadeRepository* main() const {
    return made.empty() || !made.front().path.empty() ? nullptr : &made.front();
  }

  std::string program;
  std::string view;  // its path
  bool is_subdirectory = false;
  std::vector<MadeRepository> made;
  Words borrowed;
  Words dirty_paths;  // those that differed from the base commit
};

// The refs of the main repository that lead to work, if git could list them.
using Work = std::optional<std::vector<Ref>>;

struct ListedView {
  Listing listing;  // a repository at which git fails is marked so
  Work work;
};

ListedView list_view(const ViewRepositories& repositories, const views::Baseline& baseline);

struct Bundled {
  std::string head;
  Words commits;           // that the workload made
  Words objects;           // of those, and of tags
  uint64_t elsewhere = 0;  // how many commits HEAD does not reach
  // If there are any: a repository that has them as the bundle does, and has no object of the
  // view's.
  std::optional<Git> git;
};

// Of the main repository. Writes nothing if the workload made no commit.
// `work` is from the listing just before, if there was one.
Bundled bundle_commits(const ViewRepositories& repositories, const Work& work, int bundle);

}  // namespace runwax::git
