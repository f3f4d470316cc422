#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runwax/plan/engine_files.hpp"
#include "runwax/plan/plan.hpp"
#include "runwax/plan/process.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/spec/config.hpp"

// Holds the engine's config to a plan, in `create` and `check`. The result is all that a run is
// to get, or a refusal.
namespace runwax::plan {

// A writable directory of the run's own, which counts against `disk`. Always nosuid and nodev.
struct PrivateMount {
  enum class Kind { kVolume, kTmpfs };

  std::string destination;
  Kind kind = Kind::kTmpfs;
  bool copy_image = false;  // starts as a copy of the image's directory: a volume, or "tmpcopyup"
  bool read_only = false;
  bool exec = true;
  std::optional<uint64_t> size;
  std::optional<mode_t> mode;
  std::optional<uid_t> uid;
  std::optional<gid_t> gid;
};

inline constexpr const char* kCryptoConfig = "/etc/crypto-policies/config";
inline constexpr const char* kCryptoBackEnds = "/etc/crypto-policies/back-ends";
inline constexpr const char* kFipsBackEnds = "/usr/share/crypto-policies/back-ends/FIPS";
inline constexpr const char* kFipsMarker = "system-fips";

// What the engine asks for on a host in FIPS mode.
struct FipsMounts {
  bool config = false;     // kCryptoConfig names that policy
  bool back_ends = false;  // the image's kFipsBackEnds lies at kCryptoBackEnds
  bool marker = false;     // /run/secrets has the empty file kFipsMarker
};

// What stands in for the mounts that the engine asked for. None of its sources is mounted.
struct Substitutes {
  // Parents first. /tmp and the home directory are here only if the engine named them. None lies
  // at or beneath a grant's target, but grants may lie beneath them.
  std::vector<PrivateMount> directories;
  // Of /etc/hosts, /etc/hostname, /etc/resolv.conf, /etc/localtime and /run/.containerenv.
  std::vector<std::string> files;
  std::optional<EngineFile> engines_hosts;     // which may have lines that the run is to get
  std::optional<EngineFile> engines_resolver;  // podman's, which may show that --dns was given
  std::string listed_hostname;                 // in /etc/hosts, if that has it
  std::string zone;                            // the content of /etc/localtime
  bool shm = false;                            // /dev/shm
  bool secrets_directory = false;              // /run/secrets
  FipsMounts fips;
  std::string notify_socket;  // conmon's, which `start` tells that the run is ready
  // For the receipt, which docs/receipts.md lists.
  std::vector<std::string> withheld;
  std::vector<std::string> notes;  // for the user
};

struct Home {
  std::string path;
  bool copy_image = false;  // otherwise it is a new directory
  std::string asked;        // by the template, the engine or the image
};

// Only acceptance makes one, and hands it out frozen.
class AcceptedPlan : public Plan {
 public:
  [[nodiscard]] const spec::Process& process() const;

  // The engine's config as judged. Its mounts are the kernel's filesystems alone; its namespaces
  // are new, but for the engine's user namespace; its hooks and devices are those allowed, less
  // our own hook; its process is a JudgedProcess; `read_only_root` follows `rootfs_mode`.
  spec::Config config;
  sys::Fd rootfs;  // O_PATH, checked
  Substitutes substitutes;
  // By the alias of a grant, the engine's mount of it if that has an id map.
  std::map<std::string, spec::Mount> id_mapped;
  Home home;
  VariableNames variables;
  ProcessRules process_rules;
  std::optional<std::string> claimed_image;  // by the engine

 private:
  explicit AcceptedPlan(Plan plan) : Plan(std::move(plan)) {}

  friend std::unique_ptr<const AcceptedPlan> judge(const site::Site& site,
                                                   const json::Document& document,
                                                   const spec::Config& config, Problems& problems);
};

// Null if there is any problem. `config` is the parsed `document`.
std::unique_ptr<const AcceptedPlan> judge(const site::Site& site, const json::Document& document,
                                          const spec::Config& config, Problems& problems);

// As much of `judge` as needs no bundle.
std::optional<Plan> judge_annotations(const site::Site& site, const spec::StringPairs& annotations,
                                      Problems& problems);

// spec::parse_config, with its failure as a Refusal.
spec::Config parse_planned_config(const json::Document& document, const std::string& bundle);

// For a refusal's receipt. Refuses nothing, whatever the policy and the config hold.
RefusedPlan describe_refused_plan(const site::Site& site, const json::Document& document);

}  // namespace runwax::plan
