#pragma once

#include <set>
#include <string>
#include <string_view>

// Where a path of the host leads, and which entries of one tree decide that. `create` and `apply`
// ask, to learn what a change to the tree could redirect. Nothing is opened on the way.
namespace runwax::views {

struct Route {
  std::string end;  // absolute, even if nothing is there yet; empty for a loop
  // The symlinks on the way and the end, as far as they lie in the tree, and relative to it.
  std::set<std::string> in_tree;
  bool ends_in_tree = false;
  size_t steps = 0;
};

class HostTree {
 public:
  // A file stands for its directory, with nothing else in it.
  explicit HostTree(int source);

  [[nodiscard]] const std::string& top() const { return top_; }
  [[nodiscard]] std::string path_of(std::string_view entry) const;
  // `path` is absolute.
  [[nodiscard]] Route follow(std::string_view path) const;

 private:
  bool note(const std::string& place, Route& route) const;

  std::string source_;
  std::string top_;
};

}  // namespace runwax::views
