#include "runwax/plan/homes.hpp"

#include <pwd.h>

#include <set>

#include "runwax/policy/reading.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/state/directories.hpp"
#include "runwax/state/users.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::plan {
namespace {

constexpr uid_t kFirstOrdinaryUid = 1000;
constexpr uid_t kNobody = 65534;

std::optional<uid_t> owner_of(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(status.st_uid) : std::nullopt;
}

// Many accounts of the system name a directory that is not theirs, such as /bin or /var/www.
bool lives_there(uid_t uid, const std::string& home) {
  return uid == 0 || (uid >= kFirstOrdinaryUid && uid != kNobody) || owner_of(home) == uid;
}

}  // namespace

std::string callers_home() {
  // As uid 0, the caller may be a user inside rootless podman's namespace.
  return ::geteuid() == 0 ? state::home_directory()
                          : state::find_host_user(::geteuid()).value_or(sys::PasswdEntry{}).home;
}

std::vector<std::string> find_homes(const std::string& path) {
  std::vector<std::string> homes{callers_home(), "/home"};
  sys::for_each_account(sys::try_read_file(AT_FDCWD, "/etc/passwd").value_or(""),
                        [&](const passwd& account) {
                          if (lives_there(account.pw_uid, account.pw_dir)) {
                            homes.emplace_back(account.pw_dir);
                          }
                        });
  std::set<uid_t> owners;
  for (std::string step = path; step.size() > 1; step = sys::parent_path(step)) {
    owners.insert(owner_of(step).value_or(0));
  }
  for (const uid_t owner : owners) {
    if (const auto user = state::find_host_user(owner); user && lives_there(owner, user->home)) {
      homes.push_back(user->home);
    }
  }
  std::erase_if(homes, [](const std::string& home) {
    return !home.starts_with('/') || sys::clean_path(home) == "/";
  });
  policy::sort_unique(homes);
  return homes;
}

std::vector<std::string> hidden_links_in(const std::string& home) {
  const sys::Fd directory = site::try_reach(home, O_RDONLY | O_DIRECTORY);
  if (!directory || ::faccessat(directory.get(), ".", X_OK, AT_EACCESS) != 0) {
    return {};
  }
  std::vector<std::string> links;
  for (const std::string& name : sys::list_directory(directory.get())) {
    const auto status = name.starts_with('.') ? sys::try_stat(directory.get(), name) : std::nullopt;
    if (status && S_ISLNK(status->st_mode)) {
      links.push_back(sys::join_path(home, name));
    }
  }
  return links;
}

}  // namespace runwax::plan
