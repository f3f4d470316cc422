#include "same_change.hpp"

#include <algorithm>
#include <ranges>

#include "runwax/changes/merge.hpp"
#include "runwax/git/ancestry.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::evidence {
namespace {

constexpr size_t kMostEditsTried = 64;

std::optional<std::string> merge_three(const std::string& base, const std::string& ours,
                                       const std::string& theirs) {
  using changes::Content;
  return changes::merge_texts(Content::of_text(base), Content::of_text(ours),
                              Content::of_text(theirs));
}

bool is_blob(const std::optional<std::string>& text, const std::string& id) {
  return text && changes::has_id(changes::Content::of_text(*text), id);
}

// Nothing if both sides changed it, each in its own way.
std::optional<std::string> merge_value(const std::string& base, const std::string& ours,
                                       const std::string& theirs) {
  if (ours == base || ours == theirs) {
    return theirs;
  }
  return theirs == base ? std::optional(ours) : std::nullopt;
}

bool edits_regular_file(const git::PathChange& change) {
  return change.before.is_regular() && change.after.is_regular();
}

std::string place_of_recovered(const std::string& id) {
  return git::make_temporary_directory("recovered") + "/" + id;
}

}  // namespace

digest::Digest paths_digest(const git::Change& change) {
  return digest::of_words(std::views::keys(change));
}

std::optional<std::string> Comparer::text_of(const std::string& id) {
  auto text = sys::try_read_file(AT_FDCWD, place_of_recovered(id), changes::kMaxTextBytes);
  return text ? text : objects_.try_read(id, "blob");
}

Effect Comparer::effect_on(const git::TreeEntry& file, const git::PathChange& change) {
  if (file == change.after || file == change.before) {
    return file == change.after ? Effect::kNone : Effect::kSome;
  }
  const auto mode = merge_value(change.before.mode, file.mode, change.after.mode);
  if (!edits_regular_file(change) || !file.is_regular() || !mode) {
    return Effect::kConflict;
  }
  if (const auto id = merge_value(change.before.id, file.id, change.after.id)) {
    return git::TreeEntry{*mode, *id} == file ? Effect::kNone : Effect::kSome;
  }
  const auto before = text_of(change.before.id);
  const auto after = text_of(change.after.id);
  if (!before || !after) {
    return Effect::kUnknown;
  }
  const auto merged = merge_three(*before, objects_.read(file.id, "blob"), *after);
  if (!merged) {
    return Effect::kConflict;
  }
  return mode == file.mode && is_blob(merged, file.id) ? Effect::kNone : Effect::kSome;
}

// The evidence has no content. So what the run made of the file is recovered, by taking the edits
// of others out of the result. Any guess will do, since it must have the signed id.
std::optional<std::string> Comparer::recover(const std::string& key, const std::string& id,
                                             const std::array<std::string, 3>& texts,
                                             const Stretch& others) {
  const std::string& original = texts[0];
  std::optional<std::string> recovered;
  const auto recovers = [&](const std::optional<std::string>& shared) {
    recovered = shared ? merge_three(texts[1], *shared, texts[2]) : std::nullopt;
    return is_blob(recovered, id);
  };
  // The run may have merged the file as it was then, or have made that one edit itself.
  const auto is_shared = [&](const auto& edit) {
    const git::PathChange& change = edit.second.change;
    if (!edits_regular_file(change)) {
      return false;
    }
    const std::string after = objects_.read(change.after.id, "blob");
    return recovers(after) ||
           recovers(merge_three(objects_.read(change.before.id, "blob"), original, after));
  };
  if (!recovers(original)) {
    const auto edits = edits_.in(others, {{key, {}}});
    if (std::ranges::none_of(edits | std::views::take(kMostEditsTried), is_shared)) {
      return std::nullopt;
    }
  }
  // The run's next commit may begin with it.
  sys::replace_file(AT_FDCWD, place_of_recovered(id), recovered.value(), 0600);
  return recovered;
}

bool Comparer::is_rebased(const std::string& key, const git::PathChange& made,
                          const git::PathChange& found, const Stretch& others) {
  if (found.before == made.before || found.before == made.after) {
    return made.after == found.after;
  }
  if (!edits_regular_file(made) || !edits_regular_file(found) ||
      merge_value(made.before.mode, found.before.mode, made.after.mode) != found.after.mode) {
    return false;
  }
  if (const auto id = merge_value(made.before.id, found.before.id, made.after.id)) {
    return id == found.after.id;
  }
  const auto original = text_of(made.before.id);
  if (!original) {
    return false;
  }
  const std::array texts{*original, objects_.read(found.before.id, "blob"),
                         objects_.read(found.after.id, "blob")};
  auto own = text_of(made.after.id);
  own = own ? own : recover(key, made.after.id, texts, others);
  return own && merge_three(texts[0], texts[1], *own) == texts[2];
}

bool Comparer::has_landed(const std::string& key, const git::PathChange& made,
                          const git::PathChange& found, const Landing& landing) {
  const auto carried = landing.carried.find(key);
  if (carried != landing.carried.end() && carried->second.before == made.before) {
    const git::PathChange added{carried->second.after, made.after};
    if (added.before == added.after ? found.before == found.after
                                    : is_rebased(key, added, found, landing.others)) {
      return true;
    }
  }
  return is_rebased(key, made, found, landing.others);
}

// The evidence has no path either, so the file is found among those that others have changed.
bool Comparer::is_there(const std::string& key, const git::PathChange& made,
                        const Landing& landing) {
  const git::Change& changed = edits_.across(landing.others);
  const auto one = changed.find(key);
  const git::TreeEntry file = one == changed.end() ? made.before : one->second.after;
  return has_landed(key, made, {file, file}, landing);
}

std::string Comparer::difference(const git::Change& made, const git::Change& found,
                                 const Landing& landing) {
  for (const auto& [key, one] : found) {
    if (!made.contains(key)) {
      return fmt::format("the run did not change {}", sys::quoted(one.path));
    }
  }
  for (const auto& [key, one] : made) {
    if (!found.contains(key) && !is_there(key, one, landing)) {
      return "it lacks the run's change to a file";
    }
  }
  for (const auto& [key, one] : found) {
    if (!has_landed(key, made.at(key), one, landing)) {
      return fmt::format("its change to {} is not the run's", sys::quoted(one.path));
    }
  }
  return {};
}

bool Comparer::is_merged(const git::PathChange& ours, const git::PathChange& theirs,
                         const git::TreeEntry& result) {
  if (ours.after == theirs.after) {
    return result == ours.after;
  }
  const git::TreeEntry& base = ours.before;
  if (!edits_regular_file(ours) || !edits_regular_file(theirs) ||
      merge_value(base.mode, ours.after.mode, theirs.after.mode) != result.mode) {
    return false;
  }
  if (const auto id = merge_value(base.id, ours.after.id, theirs.after.id)) {
    return id == result.id;
  }
  return is_blob(merge_three(objects_.read(base.id, "blob"), objects_.read(ours.after.id, "blob"),
                             objects_.read(theirs.after.id, "blob")),
                 result.id);
}

bool Comparer::has_merged_file(const git::Commit& commit, const std::string& path) {
  if (commit.parents.size() != 2) {
    return false;
  }
  const auto file_in = [&](const std::string& id) { return objects_.entry_at(id, path); };
  const git::Words bases = git::merge_bases(objects_, commit.parents[0], commit.parents[1]);
  if (bases.empty()) {
    return false;
  }
  const git::TreeEntry base = file_in(bases[0]);
  if (std::ranges::any_of(bases, [&](const std::string& id) { return file_in(id) != base; })) {
    return false;
  }
  const git::PathChange ours{.before = base, .after = file_in(commit.parents[0])};
  const git::PathChange theirs{.before = base, .after = file_in(commit.parents[1])};
  const git::TreeEntry result = file_in(commit.id);
  if (ours.after == base || theirs.after == base) {
    return result == (ours.after == base ? theirs.after : ours.after);
  }
  return is_merged(ours, theirs, result);
}

std::string Comparer::own_change_of_merge(const git::Commit& merge) {
  if (merge.parents.size() != 2) {
    return "a merge of more than two commits cannot be checked";
  }
  const git::Words bases = git::merge_bases(objects_, merge.parents[0], merge.parents[1]);
  if (bases.size() != 1) {
    return fmt::format("a merge with {} cannot be checked", sys::counted(bases.size(), "base"));
  }
  const git::Change ours = objects_.change(bases[0], merge.parents[0]);
  const git::Change theirs = objects_.change(bases[0], merge.parents[1]);
  git::Change found = objects_.change(merge);
  const auto describe = [](const git::PathChange& one) {
    return fmt::format("the merge has a change of its own to {}", sys::quoted(one.path));
  };
  for (const auto& [key, their] : theirs) {
    const auto our = ours.find(key);
    const git::TreeEntry& first = our == ours.end() ? their.before : our->second.after;
    const auto taken = found.extract(key);
    const git::TreeEntry& result = taken ? taken.mapped().after : first;
    if (our == ours.end() ? result != their.after : !is_merged(our->second, their, result)) {
      return describe(their);
    }
  }
  return found.empty() ? "" : describe(found.begin()->second);
}

}  // namespace runwax::evidence
