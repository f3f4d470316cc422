#include "branch_own_edits.hpp"

#include "runwax/changes/stored_input.hpp"
#include "runwax/cli/verb.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

// Empty if the list is lost, or git could not make it.
git::Words read_dirty_paths(const site::PrivateDirectory& data, const changes::ChangeSet& set) {
  try {
    const sys::Fd input = changes::open_input(data, set);
    git::Words paths = changes::load_input(input.get()).repositories.dirty_paths;
    return sys::contains(paths, git::kUnknownStatus) ? git::Words() : paths;
  } catch (const sys::Error&) {
    return {};
  }
}

}  // namespace

void OwnEdits::declare(Arguments& arguments) {
  arguments.flag("--allow-uncommitted", is_allowed_,
                 "take commits that hold files which you had not committed");
}

void OwnEdits::watch(const site::PrivateDirectory& data, const changes::ChangeSet& set,
                     git::BranchOrder& order) {
  if (!json::or_default(set.claim.view.selected.git).dirty) {
    return;
  }
  for (const std::string& path : read_dirty_paths(data, set)) {
    // git lists a repository inside this one as a whole, with a slash.
    uncommitted_.insert(
        views::child_path(order.prefix, path.substr(0, path.find_last_not_of('/') + 1)));
  }
  is_known_ = !uncommitted_.empty();
  for (const git::FinalFile& file : order.files) {
    in_patch_.insert(file.path);
  }
  order.was_uncommitted = [this](const std::string& path) { return was_uncommitted(path); };
  order.may_carry = [this](const std::string& path) {
    return is_allowed_ || in_patch_.contains(path);
  };
}

bool OwnEdits::was_uncommitted(std::string_view path) const {
  while (!path.empty() && !uncommitted_.contains(path)) {
    path = views::parent_of(path);
  }
  return !is_known_ || !path.empty();
}

git::Words OwnEdits::select(const git::Branched& branched, bool in_patch) const {
  git::Words paths = branched.carried;
  std::erase_if(paths,
                [&](const std::string& path) { return in_patch_.contains(path) != in_patch; });
  return paths;
}

void OwnEdits::add_to(json::Value& report, const git::Branched& branched) const {
  report.set("uncommitted", json::array(select(branched, /*in_patch=*/false)));
  report.set("uncommitted_in_diff", json::array(select(branched, /*in_patch=*/true)));
}

std::string OwnEdits::fault(const git::Branched& branched) const {
  const git::Words unseen = select(branched, /*in_patch=*/false);
  if (is_allowed_ || unseen.empty()) {
    return {};
  }
  return fmt::format(
      "the run's commits {} your own uncommitted work, which `diff` does not show and a push "
      "would publish: {}",
      hold(), changes::list_paths(unseen));
}

void OwnEdits::tell(const git::Branched& branched) const {
  if (const git::Words unseen = select(branched, /*in_patch=*/false); !unseen.empty()) {
    print_note(fmt::format("the commits {} your own uncommitted work in: {}", hold(),
                           changes::list_paths(unseen)));
  }
  if (const git::Words shared = select(branched, /*in_patch=*/true); !shared.empty()) {
    print_note(
        fmt::format("beside the run's changes, the commits {} your own uncommitted edits in: {}",
                    hold(), changes::list_paths(shared)));
  }
}

}  // namespace runwax::cli
