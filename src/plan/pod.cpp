#include "runwax/plan/pod.hpp"

#include <algorithm>

#include "runwax/plan/annotations.hpp"
#include "runwax/policy/requirement.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::plan {
namespace {

// containerd names the bundle after the container, and CRI-O the bundle's parent.
std::string bundle_id(const std::string& bundle) {
  return std::string(
      sys::base_name(sys::base_name(bundle) == "userdata" ? sys::parent_path(bundle) : bundle));
}

// A sandbox is the container whose own id is the pod's sandbox id. The engine draws that id at
// random, so neither an image nor a pod's author can name it.
bool is_marked_sandbox(const spec::Config& config, std::string_view type_key,
                       std::string_view id_key) {
  const std::string id = bundle_id(config.bundle);
  return id.size() == 64 && find_annotation(config.annotations, type_key) == "sandbox" &&
         find_annotation(config.annotations, id_key) == id;
}

// Each engine sets its own key for the name, and may pass the other's on from the pod. So a match
// under either one means that the plan is for this container.
bool plan_is_for_another(const spec::Config& config) {
  const auto annotation = find_annotation(config.annotations, kContainerKey);
  const std::string wanted(annotation ? sys::trim(*annotation) : "");
  const auto by_containerd =
      find_annotation(config.annotations, "io.kubernetes.cri.container-name");
  const auto by_cri_o = find_annotation(config.annotations, "io.kubernetes.container.name");
  return !wanted.empty() && (by_containerd || by_cri_o) && by_containerd != wanted &&
         by_cri_o != wanted && pod_uid(config) && find_annotation(config.annotations, kPlanKey);
}

}  // namespace

// The kubelet writes /kubepods/burstable/podUID/ID, or for systemd, with underscores in the uid,
// kubepods-burstable-podUID.slice:cri-containerd:ID.
std::optional<std::string> pod_uid(const spec::Config& config) {
  constexpr std::string_view kKubelet = "kubepods";
  constexpr size_t kShortestUid = 32;
  const std::string& path = config.cgroups_path;
  const size_t kubelet = path.find(kKubelet);
  // podman that itself runs in a pod may put its containers beneath that pod's cgroup.
  if (kubelet == std::string::npos || path.find("libpod") != std::string::npos) {
    return std::nullopt;
  }
  const size_t pod = path.rfind("pod");
  const size_t start = pod + 3;
  std::string uid = path.substr(start, path.find_first_not_of("0123456789abcdef-_", start) - start);
  if (pod < kubelet + kKubelet.size() || uid.size() < kShortestUid) {
    return std::nullopt;
  }
  std::replace(uid.begin(), uid.end(), '_', '-');
  return uid;
}

bool is_sandbox(const spec::Config& config) {
  return is_marked_sandbox(config, "io.kubernetes.cri.container-type",
                           "io.kubernetes.cri.sandbox-id") ||
         is_marked_sandbox(config, "io.kubernetes.cri-o.ContainerType",
                           "io.kubernetes.cri-o.SandboxID");
}

bool asks_for_no_plan(const spec::Config& config) {
  const bool annotated =
      std::any_of(config.annotations.begin(), config.annotations.end(),
                  [](const auto& entry) { return entry.first.starts_with(kAnnotationPrefix); });
  return !annotated || plan_is_for_another(config);
}

bool runs_plain(const spec::Config& config, const json::Document& policy) {
  return is_sandbox(config) || (asks_for_no_plan(config) && !policy::requires_plan(policy));
}

}  // namespace runwax::plan
