#include "runwax/changes/compare.hpp"

#include <algorithm>

#include "edits.hpp"
#include "present.hpp"
#include "runwax/changes/originals.hpp"
#include "runwax/changes/stored_input.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::changes {
namespace {

struct Step {
  Version from;
  Version to;
};

using Steps = std::map<std::string, Step>;  // by path

bool are_alike(const Version& one, const Version& other) {
  return one.mode == other.mode && one.content.size == other.content.size &&
         blob_id(one.content) == blob_id(other.content);
}

// The steps borrow the originals' file and the spool.
Steps read_steps(int patch, int originals_file, int spool) {
  Steps steps;
  for (const auto& [path, file] : read_versions(patch, Originals(originals_file), spool)) {
    steps[path] = {file.before, {file.mode, Content::of_range(spool, file.offset, file.size)}};
  }
  return steps;
}

Patch write_steps(const site::PrivateDirectory& data, const Steps& steps, const Claim& claim) {
  const auto& base = claim.view.selected.git;
  const size_t id_size = base && base->commit ? base->commit->size() : kSha1IdSize;
  Patch made{sys::make_nameless_file(data.fd()), sys::make_nameless_file(data.fd())};
  BufferedFile patch(made.patch.get());
  BufferedFile originals(made.originals.get());
  for (const auto& [path, step] : steps) {
    if (!are_alike(step.from, step.to)) {
      write_file_patch(
          path, step.from, step.to, [&](std::string_view bytes) { patch.write(bytes); }, id_size);
      write_original(path, step.from.content,
                     [&](std::string_view bytes) { originals.write(bytes); });
    }
  }
  patch.flush();
  originals.flush();
  sys::check(::lseek(made.patch.get(), 0, SEEK_SET), "rewind the patch");
  return made;
}

// What the earlier runs of a line made of one path.
struct History {
  struct Earlier {
    Version version;
    bool was_applied = false;
  };

  Version input;
  std::vector<Earlier> versions;
};

// The content decides where it can, since the user may have undone an `apply`, or have checked a
// branch out. Where the user has edited the same lines, the record does.
std::optional<Version> find_base(const Version& present, const History& history) {
  if (are_alike(present, history.input)) {
    return std::nullopt;
  }
  for (const auto& [version, was_applied] : history.versions) {
    if (are_alike(present, version) && (was_applied || version.mode != Mode::kAbsent)) {
      return version;
    }
  }
  std::optional<Version> base;
  for (const auto& [version, was_applied] : history.versions) {
    const Version from = base.value_or(history.input);
    const auto merged =
        is_regular(present.mode) && is_regular(from.mode) && is_regular(version.mode)
            ? merge_texts(from.content, present.content, version.content)
            : std::nullopt;
    if (merged ? present.mode == version.mode && *merged == present.content.text() : was_applied) {
      base = version;
    }
  }
  return base;
}

Present look_up_from_top(int tree, const Claim& claim, const std::string& path) {
  return look_up(tree, std::string(views::relative_to(claim.protect.prefix, path)));
}

}  // namespace

ChangeSet compare_change_sets(const site::PrivateDirectory& data, const ChangeSet& from,
                              ChangeSet to) {
  if (from.claim.view.first_input() != to.claim.view.first_input() ||
      from.claim.protect.prefix != to.claim.protect.prefix) {
    sys::fail(
        "runs {:.12} and {:.12} began with different files. Compare the branches that `runwax "
        "branch` makes of them",
        from.run_id, to.run_id);
  }
  const sys::Fd spool = sys::make_nameless_file(data.fd());
  Steps steps = read_steps(to.patch.get(), to.originals.get(), spool.get());
  for (const auto& [path, step] : read_steps(from.patch.get(), from.originals.get(), spool.get())) {
    steps.try_emplace(path, Step{.to = step.from}).first->second.from = step.to;
  }
  to.patch = write_steps(data, steps, to.claim).patch;
  to.claim.digest = digest_of_file(to.patch.get());
  to.claim.secrets.insert(to.claim.secrets.end(), from.claim.secrets.begin(),
                          from.claim.secrets.end());
  policy::sort_unique(to.claim.secrets);
  return to;
}

std::optional<Patch> patch_since_taken(const site::PrivateDirectory& data, const ChangeSet& set,
                                       std::span<const EarlierPatch> earlier, int tree) {
  const sys::Fd input = earlier.empty() ? sys::Fd() : open_input(data, set);
  const sys::Fd spool = input ? sys::make_nameless_file(data.fd()) : sys::Fd();
  std::vector<sys::Fd> originals;
  std::map<std::string, History> histories;
  for (const auto& [digest, was_applied] : input ? earlier : std::span<const EarlierPatch>()) {
    const SetNames names = names_of_earlier(digest);
    const sys::Fd patch = sys::open_if_present(input.get(), names.patch, O_RDONLY);
    if (!patch || digest_of_file(patch.get()) != digest) {
      continue;
    }
    originals.push_back(sys::open_file(input.get(), names.originals, O_RDONLY));
    const Steps steps = read_steps(patch.get(), originals.back().get(), spool.get());
    // A file that is as it was shows that the user took the run back without telling us.
    const bool is_applied =
        was_applied && std::ranges::none_of(steps, [&](const auto& step) {
          return step.second.from.mode != Mode::kAbsent &&
                 are_alike(look_up_from_top(tree, set.claim, step.first).version, step.second.from);
        });
    for (const auto& [path, step] : steps) {
      histories[path].input = step.from;
      histories[path].versions.push_back({step.to, is_applied});
    }
  }
  Steps rebased;
  for (const auto& [path, history] : histories) {
    if (auto base = find_base(look_up_from_top(tree, set.claim, path).version, history)) {
      rebased[path] = {std::move(*base), history.input};
    }
  }
  if (rebased.empty()) {
    return std::nullopt;
  }
  const Steps last = read_steps(set.patch.get(), set.originals.get(), spool.get());
  // A path that such a patch lacks may be omitted, and not undone.
  if (set.claim.omitted > 0) {
    std::erase_if(rebased, [&](const auto& step) { return !last.contains(step.first); });
  }
  for (const auto& [path, step] : last) {
    rebased.try_emplace(path, step).first->second.to = step.to;
  }
  return write_steps(data, rebased, set.claim);
}

}  // namespace runwax::changes
