#include "runwax/cgroup/places.hpp"

#include <sys/xattr.h>

#include <array>

#include "runwax/json/codec.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {

bool has_controller(const Hierarchy& hierarchy, std::string_view controller) {
  return sys::contains(sys::split(hierarchy.options, ','), controller);
}

bool Places::unified() const {
  const auto& known = own.empty() ? foreign : own;
  return !known.empty() && known.front().name.empty();
}

std::string Places::v1_directory(std::string_view controller) const {
  for (const Hierarchy& hierarchy : own) {
    if (has_controller(hierarchy, controller)) {
      return hierarchy.directory;
    }
  }
  return "";
}

std::string Places::v2_directory() const {
  for (const Hierarchy& hierarchy : own) {
    if (hierarchy.options.empty()) {
      return hierarchy.directory;
    }
  }
  return "";
}

std::string Places::directory(std::string_view controller) const {
  return unified() ? v2_directory() : v1_directory(controller);
}

void Places::mark() const {
  const std::string& anchor = own.front().directory;
  sys::check(::setxattr(anchor.c_str(), mark_attribute.c_str(), token.data(), token.size(), 0),
             "set {} on cgroup {}", mark_attribute, anchor);
}

bool Places::marked() const {
  if (own.empty()) {
    return false;
  }
  const std::string& anchor = own.front().directory;
  std::array<char, 64> found{};
  const ssize_t size =
      ::getxattr(anchor.c_str(), mark_attribute.c_str(), found.data(), found.size());
  if (size < 0 &&
      sys::contains(std::array{ENOENT, ENOTDIR, ENODATA, ERANGE, ENAMETOOLONG}, errno)) {
    return false;
  }
  sys::check(size, "read {} of cgroup {}", mark_attribute, anchor);
  return std::string_view(found.data(), static_cast<size_t>(size)) == token;
}

json::Value Cgroup::to_json() const {
  json::Value stored = json::object({{"version", StoredPlaces::kVersion}});
  json::add_members<StoredPlaces>(stored, *places_);
  return stored;
}

Cgroup Cgroup::from_json(const json::Node& stored) {
  Cgroup cgroup;
  cgroup.places_ = std::make_shared<Places>(Places{json::deserialize<StoredPlaces>(stored)});
  return cgroup;
}

std::vector<Hierarchy> Cgroup::hierarchies() const {
  std::vector<Hierarchy> all = places_->own;
  all.insert(all.end(), places_->foreign.begin(), places_->foreign.end());
  return all;
}

bool Cgroup::exists() const {
  return !places_->own.empty();
}

void Cgroup::set_ceilings(std::optional<uint64_t> memory_bytes, std::optional<uint64_t> pids) {
  places_->ceilings = {memory_bytes, pids};
}

}  // namespace runwax::cgroup
