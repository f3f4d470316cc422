#include "runwax/plan/enrolment.hpp"

#include <sys/file.h>

#include "runwax/plan/sources.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"

namespace runwax::plan {
namespace {

constexpr const char* kEnrolmentsDirectory = "enrolments";
constexpr std::string_view kEnrolmentSuffix = ".json";
constexpr int kEnrolmentVersion = 1;

std::string enrolment_file(const std::string& name) {
  return name + std::string(kEnrolmentSuffix);
}

// Locked while it is open, so that no generation is given twice.
site::PrivateDirectory lock_enrolments(const site::PrivateDirectory& data) {
  site::PrivateDirectory directory = data.subdirectory(kEnrolmentsDirectory);
  sys::lock_file(directory.fd(), LOCK_EX, directory.path());
  return directory;
}

void save_enrolment(const site::PrivateDirectory& directory, const Enrolment& enrolment) {
  json::Value stored = enrolment.to_json();
  stored.set("version", kEnrolmentVersion);
  stored.set("inode", enrolment.identity.inode);
  stored.set("born_ns", enrolment.identity.born_ns);
  sys::replace_under_lock(directory.fd(), enrolment_file(enrolment.name), json::pretty(stored),
                          0600, sys::Durability::kSynced);
}

}  // namespace

Identity Identity::of(int directory) {
  struct statx status{};
  sys::check(::statx(directory, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status),
             "inspect a directory");
  const bool has_birth = (status.stx_mask & STATX_BTIME) != 0;
  return {status.stx_ino,
          has_birth ? status.stx_btime.tv_sec * 1'000'000'000 + status.stx_btime.tv_nsec : 0};
}

std::string_view Enrolment::state() const {
  if (revoked) {
    return "revoked";
  }
  return expires && *expires <= std::chrono::system_clock::now() ? "expired" : "active";
}

json::Value Enrolment::to_json() const {
  return json::object({{"name", name},
                       {"under", under},
                       {"directory", directory},
                       {"generation", generation},
                       {"expires", expires ? sys::format_time(*expires) : json::Value()},
                       {"revoked", revoked}});
}

std::optional<Enrolment> find_enrolment(const site::PrivateDirectory& data,
                                        const std::string& name) {
  const auto directory =
      policy::is_name(name) ? data.try_subdirectory(kEnrolmentsDirectory) : std::nullopt;
  const sys::Fd file =
      directory ? directory->try_open_file(enrolment_file(name), O_RDONLY) : sys::Fd();
  if (!directory || !file) {
    return std::nullopt;
  }
  const json::Document document(directory->path() + "/" + enrolment_file(name),
                                sys::read_all(file.get()));
  const json::Node stored = document.root();
  if (stored["version"].number<int>() != kEnrolmentVersion) {
    stored["version"].fail("a newer runwax wrote this; use that one");
  }
  return Enrolment{
      .name = name,
      .under = stored["under"].string(),
      .directory = stored["directory"].string(),
      .identity = {stored["inode"].number<uint64_t>(), stored["born_ns"].number<int64_t>()},
      .generation = stored["generation"].number<uint64_t>(),
      .expires = stored["expires"]
                     ? std::optional(policy::parse_at(stored["expires"], sys::parse_time))
                     : std::nullopt,
      .revoked = stored["revoked"].boolean()};
}

std::vector<Enrolment> list_enrolments(const site::PrivateDirectory& data) {
  const auto directory = data.try_subdirectory(kEnrolmentsDirectory);
  std::vector<std::string> files =
      directory ? sys::list_directory(directory->fd()) : std::vector<std::string>();
  policy::sort_unique(files);
  std::vector<Enrolment> enrolments;
  for (const std::string& file : files) {
    if (file.ends_with(kEnrolmentSuffix)) {
      if (auto one = find_enrolment(data, file.substr(0, file.size() - kEnrolmentSuffix.size()))) {
        enrolments.push_back(std::move(*one));
      }
    }
  }
  return enrolments;
}

Enrolment enroll(const site::Site& site, const std::string& directory, const std::string& under,
                 const std::string& name, std::optional<sys::Duration> ttl) {
  const policy::Policy policy = policy::parse_policy(site.policy_document);
  if (!policy::is_name(name) || policy.paths.contains(name)) {
    sys::fail("{} cannot be the alias: {}", sys::quoted(name),
              policy::is_name(name) ? "the policy has a path of that name" : policy::name_rule());
  }
  const auto rule = policy.paths.find(under);
  if (rule == policy.paths.end() || rule->second.origin != policy::Origin::kWithin) {
    sys::fail("the policy has no path {} with \"within\"; its paths are {}", sys::quoted(under),
              sys::listed(policy::names_of(policy.paths)));
  }
  const Fence fence(site);
  Grant grant{
      .alias = under, .origin = policy::Origin::kWithin, .origin_path = rule->second.host_path};
  open_origin(grant, site.data, fence);
  open_within(grant, directory, std::nullopt, fence);
  if (!grant.is_directory || sys::printable(grant.source_path) != grant.source_path) {
    sys::fail("enroll {}: only a directory with a printable path can be enrolled", directory);
  }

  const site::PrivateDirectory store = lock_enrolments(site.data);
  const auto earlier = find_enrolment(site.data, name);
  Enrolment enrolment{
      .name = name,
      .under = under,
      .directory = grant.source_path,
      .identity = Identity::of(grant.source.get()),
      .generation = earlier ? earlier->generation + 1 : 1,
      .expires = ttl ? std::optional(std::chrono::system_clock::now() + *ttl) : std::nullopt};
  save_enrolment(store, enrolment);
  return enrolment;
}

Enrolment revoke_enrolment(const site::PrivateDirectory& data, const std::string& name) {
  const site::PrivateDirectory store = lock_enrolments(data);
  auto enrolment = find_enrolment(data, name);
  if (!enrolment) {
    sys::fail("nothing is enrolled as {}; `runwax enroll --list` shows what is", sys::quoted(name));
  }
  enrolment->revoked = true;
  save_enrolment(store, *enrolment);
  return *enrolment;
}

}  // namespace runwax::plan
