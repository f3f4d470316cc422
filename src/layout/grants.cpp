#include "runwax/layout/grants.hpp"

#include <malloc.h>

#include "layer.hpp"
#include "live_view.hpp"
#include "mender.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/git/borrowed.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/direct.hpp"
#include "runwax/views/libgit2.hpp"

namespace runwax::layout {
namespace {

using policy::Access;

constexpr size_t kMaxBorrowed = 500;

std::string shared_target_of(const plan::Grant& grant) {
  return "/run/runwax/git/" + grant.alias;
}

std::string label_of(const plan::Grant& grant) {
  return "grant " + sys::quoted(grant.alias);
}

// Gives the paths in the view that are read-only.
receipt::Names place_direct(const plan::Grant& grant, LiveView view) {
  const int source = grant.source.get();
  const std::vector<views::Shield> shields = views::survey_direct_source(source, label_of(grant));
  view.place(grant.target, source, /*writable=*/true);
  receipt::Names read_only;
  for (const views::Shield& shield : shields) {
    const sys::Fd place = views::try_open_beneath(source, shield.path, O_PATH);
    if (!place) {
      views::refuse_unreadable(errno, label_of(grant), shield.path);
    }
    // Another mount beneath the source stays read-only, as in any live view.
    const bool writable = !shield.read_only && sys::mount_id(place.get()) == sys::mount_id(source);
    view.place(sys::join_path(grant.target, shield.path), place.get(), writable);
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

std::string host_directory_of(const plan::Grant& grant) {
  return grant.is_directory ? grant.source_path : sys::parent_path(grant.source_path);
}

void note_measurement(const views::Measurement& measurement, receipt::View& view) {
  view.digest = measurement.digest;
  view.git_digest = measurement.git_digest;
  view.bytes = measurement.bytes;
}

changes::RetainedView retain(const plan::Grant& grant, int directory, int room,
                             changes::RetainedView filled, receipt::View& view) {
  views::require_libgit2();  // the differ's cell has no libraries
  filled.alias = grant.alias;
  filled.host_directory = host_directory_of(grant);
  filled.view = sys::duplicate(directory);
  filled.room = room;
  filled.repositories.view = grant.target;
  receipt::Names linked = json::or_default(view.protect_linked);
  for (std::string& pattern :
       changes::protected_by_input(filled.input, grant.source.get(), grant.protect)) {
    if (!view.continued || !sys::contains(linked, pattern)) {
      linked.push_back(std::move(pattern));
    }
  }
  filled.protect = grant.protect;
  std::ranges::copy(linked, std::back_inserter(filled.protect));
  view.protect_linked = std::move(linked);
  return filled;
}

changes::Input make_input(const views::ProjectStore& store, int view, git::CopiedSource& copy,
                          int room) {
  views::Entries ignored;
  std::ranges::copy_if(copy.entries, std::back_inserter(ignored), [&](const views::Entry& entry) {
    return copy.left_out.copied_ignored.contains(entry.path);
  });
  const git::Words& dirty = copy.repositories.dirty_paths;
  changes::Input input{
      views::make_baseline(view, std::move(copy.entries), std::move(copy.left_out), store),
      copy.base ? json::or_default(copy.base->prefix) : "",
      copy.sha256 ? git::kSha256IdSize : git::kSha1IdSize,
      copy.measurement.bytes,
      {dirty.begin(), dirty.end()}};
  changes::store_input(input, ignored, copy.repositories, room);
  return input;
}

}  // namespace

Grants::Grants(const plan::AcceptedPlan& plan, const site::Site& site, const std::string& run_id,
               const changes::EarlierRun* earlier, Layout& layout)
    : plan_(plan),
      site_(site),
      run_id_(run_id),
      disk_limit_(plan.limits["disk"].value_or(UINT64_MAX)) {
  for (const plan::Grant& grant : plan.grants) {
    receipt::View view{grant.alias, grant.access, grant.target};
    view.hide = grant.hide;
    if (grant.enrolment) {
      view.generation = grant.enrolment->generation;
    }
    if (grant.access == Access::kDirect) {
      view.read_only = place_direct(grant, {plan, grant, layout});
    } else if (grant.access == Access::kRead) {
      LiveView(plan, grant, layout).place(grant.target, grant.source.get(), /*writable=*/false);
    } else {
      place_copy(grant, earlier, layout, view);
      ::malloc_trim(0);  // or each process that is forked from here keeps the listings
    }
    views_.push_back(std::move(view));
  }
}

git::SourceRules Grants::rules_for(const plan::Grant& grant, const Layout& layout) const {
  const bool sealed = grant.access == Access::kSealed;
  return {.copy = {.label = label_of(grant),
                   .owner = layout.user(),
                   .max_size = sealed ? grant.max_size : std::min(grant.max_size, disk_limit_),
                   .disk_limit = sealed || disk_limit_ == UINT64_MAX ? std::nullopt
                                                                     : std::optional(disk_limit_),
                   .hide = grant.hide,
                   .secret_files = grant.secret_files,
                   .admit = layout.admit()},
          .skip_ignored = grant.skip_ignored.value_or(grant.origin != policy::Origin::kLibrary),
          .borrow = grant.borrow,
          .origin = grant.origin_fd.get(),
          .private_directories = {site_.config.path(), site_.data.path()},
          .asks_git = grant.origin != policy::Origin::kLibrary,
          .own_hidden = grant.own_hidden};
}

int Grants::room_of(const std::string& alias) {
  if (!for_git_) {
    for_git_.emplace(site_.data, run_id_ + kGitScratchEnding);
  }
  sys::Fd& room = rooms_[alias];
  if (!room) {
    room = make_disk_directory(for_git_->fd(), alias).directory;
  }
  return room.get();
}

changes::RetainedView Grants::copy_source(const plan::Grant& grant, const git::SourceRules& rules,
                                          int directory, const std::string& name,
                                          receipt::View& view) {
  git::CopiedSource copy =
      git::copy_source(grant.source.get(), directory, name, rules,
                       {site_.data, [&] { return room_of(grant.alias); }, shared_target_of(grant)});
  require_pinned_digest(grant, copy.measurement.digest);
  note_measurement(copy.measurement, view);
  view.selected = {{rules.skip_ignored, copy.base}};
  changes::RetainedView filled;
  if (grant.access == Access::kRetain) {
    filled.input = make_input(views::ProjectStore(site_.data, host_directory_of(grant)), directory,
                              copy, room_of(grant.alias));
  }
  filled.repositories = std::move(copy.repositories);
  return filled;
}

changes::RetainedView Grants::resume(const plan::Grant& grant, const git::SourceRules& rules,
                                     int directory, const changes::EarlierView& earlier,
                                     receipt::View& view) {
  const changes::Claim& claim = earlier.set.claim;
  changes::ResumedView resumed = changes::with_earlier(earlier.set.run_id, [&] {
    return changes::resume_view(earlier, rules,
                                {grant.source.get(), directory, room_of(grant.alias)});
  });
  require_pinned_digest(grant, resumed.continued.ignored_changed ? resumed.measurement.digest
                                                                 : resumed.continued.input);
  note_measurement(resumed.measurement, view);
  view.selected = claim.view.selected;
  view.continued = std::move(resumed.continued);
  // The patch holds the earlier run's changes too, and so needs what protected those.
  view.protect_linked = claim.protect.patterns;
  std::set<std::string> met(grant.protect.begin(), grant.protect.end());
  std::erase_if(*view.protect_linked, [&](const std::string& pattern) {
    return pattern.starts_with('!') || !met.insert(pattern).second;
  });
  return {.input = std::move(resumed.input), .repositories = std::move(resumed.repositories)};
}

// The mount points are in no digest and no baseline.
void Grants::place_borrowed(const plan::Grant& grant, const git::Words& paths, int view,
                            const views::CopyOptions& options, Layout& layout) {
  if (paths.size() > kMaxBorrowed) {
    throw Refusal(
        code::kTooLarge,
        fmt::format("{} has more than {} directories to borrow", options.label, kMaxBorrowed),
        R"(narrow the path's "borrow", as to "/node_modules")");
  }
  const sys::Root root(sys::duplicate(view));
  MendingRoom room;
  for (const std::string& path : paths) {
    Mender mender(plan_, grant, paths, path, view, layout.user(), room);
    const sys::Fd place = views::try_open_beneath(grant.source.get(), path, O_PATH | O_DIRECTORY);
    std::vector<std::string> covered = git::find_hidden_in_borrowed(
        grant.source.get(), path, options, std::bind_front(&Mender::notice, &mender));
    if (!place || sys::contains(covered, "")) {
      views::refuse_unreadable(EACCES, options.label, path);
    }
    for (size_t end = 0; end != std::string::npos;) {
      end = path.find('/', end + 1);
      if (const std::string part = path.substr(0, end); !root.open_if_present(part, O_PATH)) {
        const sys::Fd made = make_disk_directory(view, part).directory;
        sys::check(::fchown(made.get(), layout.user().uid, layout.user().gid),
                   "make a mount point");
      }
    }
    sys::Fd mount =
        sys::with_context(fmt::format("{}: borrow {}", options.label, sys::printable(path)),
                          [&] { return sys::clone_mount(place.get(), sys::Depth::kTop); });
    try_lend(mount.get(), layout.user());
    std::vector<MendedFile> mended = mender.mend(mount.get(), notes_);
    const bool sealed = grant.access == Access::kSealed;
    layout.place({.target = sys::join_path(grant.target, path),
                  .kind = Placement::Kind::kBorrowed,
                  .writable = !sealed,
                  .executable = !sealed || grant.exec,
                  .mount = std::move(mount),
                  .covered = std::move(covered),
                  .mended = std::move(mended)});
  }
}

void Grants::place_shared(const plan::Grant& grant, const DiskDirectory& place, Layout& layout,
                          changes::RetainedView& filled) {
  const auto clone_shared = [&] {
    return sys::clone_mount(sys::open_directory(room_of(grant.alias), "shared").get(),
                            sys::Depth::kTop);
  };
  layout.place({.target = shared_target_of(grant),
                .kind = Placement::Kind::kOwnFile,
                .mount = clone_shared(),
                .is_shared = true});
  while (grant.access == Access::kRetain && filled.mounts.size() < 2) {
    filled.mounts.push_back(
        {&layout.add_helpers_mount(place), clone_shared(), shared_target_of(grant)});
  }
}

void Grants::place_copy(const plan::Grant& grant, const changes::EarlierRun* earlier,
                        Layout& layout, receipt::View& view) {
  const sys::SlowStep step("preparing", grant.target);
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
  const git::SourceRules rules = rules_for(grant, layout);
  const int directory = place.directory.get();
  changes::RetainedView filled =
      retained && earlier != nullptr
          ? resume(grant, rules, directory, earlier->views.at(grant.alias), view)
          : copy_source(grant, rules, directory, name, view);
  inputs_.push_back({"input:" + grant.alias, view.digest.value()});
  view.selected.borrowed = json::unless_default(filled.repositories.borrowed);
  place_borrowed(grant, filled.repositories.borrowed, directory, rules.copy, layout);
  if (!filled.repositories.made.empty()) {
    place_shared(grant, place, layout, filled);
  }
  if (retained) {
    retained_.push_back(retain(grant, directory, room_of(grant.alias), std::move(filled), view));
  }
}

std::vector<int> Grants::descriptors() const {
  std::vector<int> numbers{for_git_ ? for_git_->fd() : -1};
  for (const changes::RetainedView& retained : retained_) {
    numbers.insert(numbers.end(), {retained.view.get(), retained.room, retained.input.store.get()});
    for (const changes::RetainedView::Mounts& mounts : retained.mounts) {
      numbers.insert(numbers.end(), {mounts.view->get(), mounts.shared.get()});
    }
  }
  return numbers;
}

changes::Collector Grants::start_collector(const changes::LastingHome& home,
                                           changes::Secrets secrets) const {
  return {site_, run_id_, retained_, home, disk_limit_, secrets};
}

void Grants::clear() const {
  if (for_git_) {
    for_git_->remove();
  }
}

}  // namespace runwax::layout
