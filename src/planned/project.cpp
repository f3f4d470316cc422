#include "project.hpp"

#include "runwax/policy/annotations.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::planned {
namespace {

// The kernel executes no more by default, and a record must stay small enough to be read.
constexpr size_t kMaxRecordedArgumentBytes = size_t{2} << 20;

struct GrantedDirectory {
  std::string path;
  policy::Access access = policy::Access::kSealed;
};

void write_record(const policy::Site& site, const std::string& run_id,
                  const std::vector<GrantedDirectory>& granted, const spec::Config& config) {
  receipt::Records(site.data).change(run_id, [&](receipt::Record& record) {
    for (const GrantedDirectory& directory : granted) {
      if (directory.access == policy::Access::kRetain) {
        record.projects.push_back(directory.path);
      }
    }
    if (record.projects.empty() && !granted.empty()) {
      record.projects.push_back(granted.front().path);
    }
    if (config.process && sys::join(config.process->args, " ").size() < kMaxRecordedArgumentBytes) {
      record.arguments = config.process->args;
    }
  });
}

// Where the grant would have come from. Empty if that is not known.
std::string intended_source(const policy::Site& site, const policy::Policy& rules,
                            const std::string& alias, const spec::Config& config) {
  const auto rule = rules.paths.find(alias);
  if (rule == rules.paths.end()) {
    return policy::find_enrolment(site.data, alias).value_or(policy::Enrolment{}).directory;
  }
  if (rule->second.origin != policy::Origin::kWithin) {
    return rule->second.host_path;
  }
  for (const spec::Mount& mount : config.mounts) {
    if (mount.is_bind() && sys::clean_path(mount.destination) == rule->second.target) {
      return mount.source;
    }
  }
  return "";
}

std::vector<GrantedDirectory> intended_directories(const policy::Site& site,
                                                   const spec::Config& config) {
  policy::Problems ignored;
  const policy::Request request = policy::read_request(config.annotations, ignored);
  const auto rules = policy::parse_policy(site.policy_document, ignored = {});
  std::vector<GrantedDirectory> granted;
  const auto add = [&](const std::string& source, policy::Access access) {
    if (const auto status = source.empty() ? std::nullopt : sys::try_stat_target(source)) {
      const std::string path = sys::real_path(source);
      granted.push_back({S_ISDIR(status->st_mode) ? path : sys::parent_path(path), access});
    }
  };
  for (const auto& [alias, grant] : request.grants) {
    add(rules ? intended_source(site, *rules, alias, config) : "", grant.access);
  }
  // With a slip in the policy or in an annotation, the directory that it was to work in tells.
  for (const spec::Mount& mount : config.mounts) {
    if (granted.empty() && mount.is_bind() && config.process &&
        sys::path_within(sys::clean_path(config.process->cwd),
                         sys::clean_path(mount.destination))) {
      add(mount.source, policy::Access::kSealed);
    }
  }
  return granted;
}

}  // namespace

void record_run(const policy::Site& site, const policy::Plan& plan, const std::string& run_id) {
  std::vector<GrantedDirectory> granted;
  for (const policy::Grant& grant : plan.grants) {
    if (grant.origin != policy::Origin::kLibrary) {
      granted.push_back(
          {grant.is_directory ? grant.source_path : sys::parent_path(grant.source_path),
           grant.access});
    }
  }
  write_record(site, run_id, granted, plan.config);
}

void record_refused_run(const policy::Site& site, const spec::Config& config,
                        const std::string& run_id) {
  try {
    write_record(site, run_id, intended_directories(site, config), config);
  } catch (const sys::Error& error) {
    // The refusal is what the caller needs to hear.
    sys::log_debug(error.what());
  }
}

}  // namespace runwax::planned
