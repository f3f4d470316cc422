#include "runwax/views/host_tree.hpp"

#include <unistd.h>

#include <array>
#include <vector>

#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::views {

HostTree::HostTree(int source)
    : source_(sys::path_of(source)),
      top_(S_ISDIR(sys::stat_fd(source).st_mode) ? source_ : sys::parent_path(source_)) {}

std::string HostTree::path_of(std::string_view entry) const {
  return sys::join_path(top_, entry);
}

bool HostTree::note(const std::string& place, Route& route) const {
  if (!sys::path_within(place, source_)) {
    return false;
  }
  route.in_tree.insert(place == top_ ? "" : place.substr(top_ == "/" ? 1 : top_.size() + 1));
  return true;
}

Route HostTree::follow(std::string_view path) const {
  constexpr int kMaxLinksFollowed = 40;  // as in the kernel
  Route route;
  std::vector<std::string> ahead;  // the next part is the last
  std::string place;               // empty at the root
  const auto turn_to = [&](std::string_view target) {
    const std::vector<std::string_view> parts = sys::split(target, '/');
    ahead.insert(ahead.end(), parts.rbegin(), parts.rend());
    place.resize(target.starts_with('/') ? 0 : parent_of(place).size());
  };
  turn_to(path);
  std::array<char, kMaxPathBytes> target{};
  for (int links = 0; !ahead.empty(); ++route.steps) {
    const std::string part = std::move(ahead.back());
    ahead.pop_back();
    if (part == "." || part == "..") {
      place.resize(part == "." ? place.size() : parent_of(place).size());
      continue;
    }
    place.append("/").append(part);
    if (const ssize_t size = ::readlink(place.c_str(), target.data(), target.size()); size > 0) {
      if (++links > kMaxLinksFollowed) {
        return route;
      }
      note(place, route);
      turn_to({target.data(), static_cast<size_t>(size)});
    }
  }
  route.end = place.empty() ? "/" : place;
  route.ends_in_tree = note(route.end, route);
  return route;
}

}  // namespace runwax::views
