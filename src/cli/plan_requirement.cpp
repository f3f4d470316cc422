#include "runwax/cli/plan_requirement.hpp"

#include "runwax/policy/requirement.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::cli {
namespace {

json::Document read_opened_policy(const std::string& path, int file) {
  try {
    sys::check(file, "open {}", path);
    return {path, sys::with_context(path, [&] { return sys::read_all(file); }),
            json::Comments::kAllowed};
  } catch (const sys::Error& error) {
    throw policy::unknown_requirement(error.what());
  }
}

}  // namespace

bool policy_requires_plan(const std::string& config_dir) {
  const std::string path = sys::join_path(config_dir, site::kPolicyFile);
  const sys::Fd file = sys::try_open(AT_FDCWD, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!file && (errno == ENOENT || errno == ENOTDIR)) {
    return false;
  }
  return policy::requires_plan(read_opened_policy(path, file.get()));
}

}  // namespace runwax::cli
