#include "runwax/changes/rest_of_line.hpp"

#include <algorithm>
#include <set>

#include "present.hpp"
#include "runwax/changes/merge.hpp"
#include "runwax/changes/originals.hpp"
#include "runwax/changes/stored_input.hpp"
#include "runwax/sys/temporary.hpp"
#include "steps.hpp"

namespace runwax::changes {
namespace {

// Whether a file of the tree has a change.
enum class Presence : uint8_t {
  kHas,
  kHasSome,
  kLacks,
  kUnclear,  // the user has edited the same lines
};

Presence presence_of(const Step& step, const Version& present) {
  if (are_alike(present, step.to) || are_alike(present, step.from)) {
    return are_alike(present, step.to) ? Presence::kHas : Presence::kLacks;
  }
  if (!is_regular(step.from.mode) || !is_regular(step.to.mode) || !is_regular(present.mode)) {
    return Presence::kUnclear;
  }
  const auto with = merge_texts(step.from.content, present.content, step.to.content);
  if (!with) {
    return Presence::kUnclear;
  }
  const std::string text = present.content.text();
  if (with == text && (step.from.mode == step.to.mode || present.mode == step.to.mode)) {
    return Presence::kHas;
  }
  return merge_texts(step.to.content, present.content, step.from.content) == text
             ? Presence::kLacks
             : Presence::kHasSome;
}

class RestFinder {
 public:
  RestFinder(const site::PrivateDirectory& data, const ChangeSet& set, int tree)
      : data_(data), set_(set), tree_(tree), spool_(sys::make_nameless_file(data.fd())) {}

  // A run that was dropped without being taken has no patch here.
  void add_turn(const EarlierPatch& said, int input) {
    const SetNames names = names_of_earlier(said.digest);
    const sys::Fd patch = sys::open_if_present(input, names.patch, O_RDONLY);
    if (patch && digest_of_file(patch.get()) == said.digest) {
      Turn& turn = turns_.emplace_back(said, sys::open_file(input, names.originals, O_RDONLY));
      turn.steps = read_steps(patch.get(), turn.originals.get(), spool_.get());
    } else if (said.has_omissions) {
      turns_before_gap_ = turns_.size();
    }
  }

  RestOfLine find(bool brings_rejected) {
    if (turns_.empty()) {
      return {};
    }
    last_ = read_steps(set_.patch.get(), set_.originals.get(), spool_.get());
    const std::vector<std::string> left_out = Originals(set_.originals.get()).list(kLeftOut);
    left_out_.insert(left_out.begin(), left_out.end());
    if (set_.claim.omitted > 0 &&
        (!set_.originals || sys::stat_fd(set_.originals.get()).st_size == 0)) {
      turns_before_gap_ = turns_.size();
    }
    size_t taken = turns_.size();
    while (taken > 0 && !is_in_tree(taken - 1)) {
      --taken;
    }
    steps_ = last_;
    if (taken > 0) {
      start_at(turns_[taken - 1], brings_rejected);
    }
    bool is_other = taken > 0;
    for (const Turn& turn : std::span(turns_).subspan(taken)) {
      is_other |= start_at_its_files(turn);
    }
    if (is_other) {
      rest_.patch = write_steps(data_, steps_, set_.claim);
    }
    return std::move(rest_);
  }

 private:
  struct Turn {
    Turn(const EarlierPatch& its, sys::Fd file) : said(&its), originals(std::move(file)) {}

    const EarlierPatch* said;
    sys::Fd originals;
    Steps steps;
  };

  [[nodiscard]] Present look_at(const std::string& path) const {
    return look_up(tree_, std::string(views::relative_to(set_.claim.protect.prefix, path)));
  }

  [[nodiscard]] Presence presence_at(const std::string& path, const Step& step) const {
    return presence_of(step, look_at(path).version);
  }

  [[nodiscard]] bool has_any_of(const Steps& steps) const {
    return std::ranges::any_of(steps, [&](const auto& step) {
      return presence_at(step.first, step.second) != Presence::kLacks;
    });
  }

  // A file may be missing for other reasons, so a deletion proves nothing.
  [[nodiscard]] bool has_all_of(const Steps& steps) const {
    bool is_proven = false;
    for (const auto& [path, step] : steps) {
      const Presence presence = presence_at(path, step);
      const bool is_new_and_edited =
          presence == Presence::kUnclear && step.from.mode == Mode::kAbsent;
      if (presence != Presence::kHas && !is_new_and_edited) {
        return false;
      }
      is_proven = is_proven || (presence == Presence::kHas && step.to.mode != Mode::kAbsent);
    }
    return is_proven;
  }

  // A run of which nothing is left was taken back, or is on a branch that is not checked out.
  [[nodiscard]] bool is_in_tree(size_t index) const {
    const Turn& turn = turns_[index];
    if (turn.said->was_taken == WasTaken::kYes) {
      return has_any_of(turn.steps) &&
             (index == 0 || has_any_of(steps_between(turns_[index - 1].steps, turn.steps)));
    }
    return turn.said->was_taken == WasTaken::kPerhaps && has_all_of(turn.steps);
  }

  void start_at(const Turn& base, bool brings_rejected) {
    rest_.base = base.said->run;
    steps_ = steps_between(base.steps, last_);
    std::map<std::string, Presence> presences;
    bool is_proven = false;
    for (const auto& [path, step] : base.steps) {
      const Presence presence = presence_at(path, step);
      is_proven = is_proven || presence == Presence::kHas;
      if (last_.contains(path)) {
        presences[path] = presence;
      } else if (left_out_.contains(path)) {
        steps_.erase(path);
      } else if (&base < turns_.data() + turns_before_gap_) {
        steps_.erase(path);
        rest_.not_undone.insert(path);
      }
    }
    for (const auto& [path, presence] : presences) {
      // Without any proof, the tree may be a branch that never had the run's work.
      if (presence == Presence::kHas ||
          (presence == Presence::kUnclear && (is_proven || steps_.contains(path)))) {
        continue;
      }
      if (brings_rejected) {
        steps_[path] = last_.at(path);
      } else {
        rest_.rejected.insert(path);
      }
    }
  }

  // The user may have taken single files, or have made the same change. So only those files change
  // which the last patch shows. Gives whether any does.
  bool start_at_its_files(const Turn& turn) {
    bool has_any = false;
    for (const auto& [path, step] : turn.steps) {
      if (turn.said->was_taken == WasTaken::kNo ? !are_alike(look_at(path).version, step.to)
                                                : presence_at(path, step) != Presence::kHas) {
        continue;
      }
      const auto last = last_.find(path);
      if (last != last_.end() && step.to.mode != Mode::kAbsent) {
        steps_[path] = {step.to, last->second.to};
        rest_.rejected.erase(path);
        has_any = true;
      } else if (last == last_.end() && !left_out_.contains(path) && !steps_.contains(path)) {
        rest_.not_undone.insert(path);
      }
    }
    return has_any;
  }

  const site::PrivateDirectory& data_;
  const ChangeSet& set_;
  int tree_;
  sys::Fd spool_;
  std::vector<Turn> turns_;
  Steps last_;
  std::set<std::string> left_out_;
  size_t turns_before_gap_ = 0;  // a later run omitted changes, and it is not known which
  Steps steps_;
  RestOfLine rest_;
};

}  // namespace

RestOfLine find_rest_of_line(const site::PrivateDirectory& data, const ChangeSet& set,
                             std::span<const EarlierPatch> earlier, int tree,
                             bool brings_rejected) {
  const sys::Fd input = earlier.empty() ? sys::Fd() : open_input(data, set);
  if (!input) {
    return {};
  }
  RestFinder finder(data, set, tree);
  for (const EarlierPatch& patch : earlier) {
    finder.add_turn(patch, input.get());
  }
  return finder.find(brings_rejected);
}

}  // namespace runwax::changes
