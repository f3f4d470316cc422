#include "runwax/layout/grants.hpp"

#include "runwax/changes/protected.hpp"

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/direct.hpp"

namespace runwax::layout {
namespace {

using policy::Access;

std::string label_of(const plan::Grant& grant) {
  return "grant " + sys::quoted(grant.alias);
}

void place_live(const plan::Grant& grant, const std::string& target, int source, bool writable,
                Layout& layout) {
  layout.place({.target = target,
                .kind = Placement::Kind::kLive,
                .writable = writable,
                .executable = grant.exec,
                .mount = sys::with_context(label_of(grant), [&] {
                  return sys::clone_mount(source, sys::Depth::kRecursive);
                })});
}

// Gives the paths in the view that are read-only.
receipt::Names place_direct(const plan::Grant& grant, Layout& layout) {
  const int source = grant.source.get();
  const std::vector<views::Shield> shields = views::survey_direct_source(source, label_of(grant));
  place_live(grant, grant.target, source, /*writable=*/true, layout);
  receipt::Names read_only;
  for (const views::Shield& shield : shields) {
    const sys::Fd place = views::try_open_beneath(source, shield.path, O_PATH);
    if (!place) {
      views::refuse_unreadable(errno, label_of(grant), shield.path);
    }
    // Another mount beneath the source stays read-only, as in any live view.
    const bool writable = !shield.read_only && sys::mount_id(place.get()) == sys::mount_id(source);
    place_live(grant, sys::join_path(grant.target, shield.path), place.get(), writable, layout);
    if (shield.read_only) {
      read_only.push_back(shield.path);
    }
  }
  return read_only;
}

void require_pinned_digest(const plan::Grant& grant, const digest::Digest& measured) {
  if (grant.pinned && *grant.pinned != measured) {
    throw Refusal(code::kDigestMismatch,
                  fmt::format("{} has the digest {}, not {}", label_of(grant), measured.text(),
                              grant.pinned->text()),
                  grant.origin == policy::Origin::kLibrary
                      ? "the stored tree is damaged: mend it with `runwax library add`"
                      : "restore the source, or pin what `runwax digest` prints");
  }
}

}  // namespace

Grants::Grants(const plan::AcceptedPlan& plan, const site::PrivateDirectory& data, Layout& layout)
    : disk_limit_(plan.limits["disk"].value_or(UINT64_MAX)) {
  for (const plan::Grant& grant : plan.grants) {
    receipt::View view{grant.alias, grant.access, grant.target};
    view.hide = grant.hide;
    if (grant.enrolment) {
      view.generation = grant.enrolment->generation;
    }
    if (grant.access == Access::kDirect) {
      view.read_only = place_direct(grant, layout);
    } else if (grant.access == Access::kRead) {
      place_live(grant, grant.target, grant.source.get(), /*writable=*/false, layout);
    } else {
      const views::Measurement measured = place_copy(grant, data, layout);
      require_pinned_digest(grant, measured.digest);
      inputs_.push_back({"input:" + grant.alias, measured.digest});
      view.digest = measured.digest;
      view.git_digest = measured.git_digest;
      view.bytes = measured.bytes;
    }
    if (grant.access == Access::kRetain) {
      view.protect_linked = changes::protected_by_input(retained_.back().view.baseline(),
                                                        grant.source.get(), grant.protect);
    }
    views_.push_back(std::move(view));
  }
}

views::Measurement Grants::place_copy(const plan::Grant& grant, const site::PrivateDirectory& data,
                                      Layout& layout) {
  const bool sealed = grant.access == Access::kSealed;
  const DiskDirectory place = sealed ? make_disk_directory(layout.add_sealed_filesystem(), "view")
                                     : layout.disk().make_shared_directory();
  // A single file keeps its name only where a patch needs it.
  const bool retained = grant.access == Access::kRetain;
  const std::string name(grant.is_directory ? ""
                         : retained         ? sys::base_name(grant.source_path)
                                            : "file");
  layout.place({.target = grant.target,
                .kind = Placement::Kind::kCopy,
                .writable = !sealed,
                .executable = !sealed || grant.exec,
                .filesystem = place.filesystem,
                .path = sys::join_path(place.name, name)});
  const views::CopyOptions options{
      .label = label_of(grant),
      .owner = layout.user(),
      .max_size = sealed ? grant.max_size : std::min(grant.max_size, disk_limit_),
      .disk_limit = sealed || disk_limit_ == UINT64_MAX ? std::nullopt : std::optional(disk_limit_),
      .hide = grant.hide,
      .skip_ignored = grant.skip_ignored,
      .origin = grant.origin_fd.get(),
      .secret_files = grant.secret_files};
  if (!retained) {
    return views::copy_into(grant.source.get(), place.directory.get(), name, options);
  }
  const std::string host_directory =
      grant.is_directory ? grant.source_path : sys::parent_path(grant.source_path);
  retained_.push_back(
      {grant.alias,
       {data, grant.source.get(), place.directory.get(), name, options, host_directory}});
  return retained_.back().view.baseline().measurement;
}

std::vector<int> Grants::descriptors() const {
  std::vector<int> numbers;
  for (const Retained& retained : retained_) {
    numbers.insert(numbers.end(), {retained.view.fd(), retained.view.baseline().store.get()});
  }
  return numbers;
}

changes::Differ Grants::start_differ(changes::Secrets secrets) const {
  changes::Differ::Baselines baselines;
  for (const Retained& retained : retained_) {
    baselines[retained.view.fd()] = &retained.view.baseline();
  }
  return {std::move(baselines), disk_limit_, secrets};
}

void Grants::store_changes(const site::PrivateDirectory& data, const std::string& run_id,
                           changes::Differ& differ,
                           std::vector<receipt::ChangeSummary>& stored) const {
  for (const auto& [alias, view] : retained_) {
    const changes::Taken taken = view.store_changes(data, run_id, alias, differ);
    stored.push_back({alias, taken.digest, taken.files, taken.omitted, taken.secrets,
                      json::unless_default(taken.protect)});
  }
}

}  // namespace runwax::layout
