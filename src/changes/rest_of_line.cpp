#include "runwax/changes/rest_of_line.hpp"

#include <algorithm>
#include <set>

#include "edits.hpp"
#include "present.hpp"
#include "runwax/changes/stored_input.hpp"
#include "runwax/sys/temporary.hpp"
#include "steps.hpp"

namespace runwax::changes {
namespace {

// Whether a file of the tree has a change. The user may have edited the same lines.
enum class Presence : uint8_t { kHas, kLacks, kUnclear };

Presence presence_of(const Step& step, const Version& present) {
  const auto is_there = [&](const Version& from, const Version& to) {
    return are_alike(present, to) ||
           (is_regular(from.mode) && is_regular(to.mode) && is_regular(present.mode) &&
            (from.mode == to.mode || present.mode == to.mode) &&
            merge_texts(from.content, present.content, to.content) == present.content.text());
  };
  if (is_there(step.from, step.to)) {
    return Presence::kHas;
  }
  return is_there(step.to, step.from) ? Presence::kLacks : Presence::kUnclear;
}

class RestFinder {
 public:
  RestFinder(const site::PrivateDirectory& data, const ChangeSet& set, int tree)
      : data_(data), set_(set), tree_(tree), spool_(sys::make_nameless_file(data.fd())) {}

  // A run that was dropped without being taken has no patch here.
  void add_turn(const EarlierPatch& said, int input) {
    const SetNames names = names_of_earlier(said.digest);
    const sys::Fd patch = sys::open_if_present(input, names.patch, O_RDONLY);
    for (Turn& turn : turns_) {
      turn.may_be_omitted_later |= said.has_omissions;
    }
    if (patch && digest_of_file(patch.get()) == said.digest) {
      Turn& turn = turns_.emplace_back(said, sys::open_file(input, names.originals, O_RDONLY));
      turn.steps = read_steps(patch.get(), turn.originals.get(), spool_.get());
      turn.may_be_omitted_later = set_.claim.omitted > 0;
    }
  }

  RestOfLine find(bool brings_rejected) {
    if (turns_.empty()) {
      return {};
    }
    last_ = read_steps(set_.patch.get(), set_.originals.get(), spool_.get());
    const std::vector<std::string> left_out = Originals(set_.originals.get()).list(kLeftOut);
    left_out_.insert(left_out.begin(), left_out.end());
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
    bool may_be_omitted_later = false;
  };

  [[nodiscard]] Present look_at(const std::string& path) const {
    return look_up(tree_, std::string(views::relative_to(set_.claim.protect.prefix, path)));
  }

  [[nodiscard]] std::set<Presence> presences_of(const Steps& steps) const {
    std::set<Presence> found;
    for (const auto& [path, step] : steps) {
      found.insert(presence_of(step, look_at(path).version));
    }
    return found;
  }

  // A run of which nothing is left was taken back, or is on a branch that is not checked out.
  [[nodiscard]] bool is_in_tree(size_t index) const {
    const Turn& turn = turns_[index];
    if (turn.said->was_taken == WasTaken::kYes) {
      const auto own = presences_of(
          index == 0 ? turn.steps : steps_between(turns_[index - 1].steps, turn.steps));
      return own.contains(Presence::kHas) || own.contains(Presence::kUnclear);
    }
    const auto all = turn.said->was_taken == WasTaken::kPerhaps ? presences_of(turn.steps)
                                                                : std::set<Presence>();
    return all.contains(Presence::kHas) && !all.contains(Presence::kLacks);
  }

  // A path that the last patch lacks may also be omitted, or ignored by now.
  [[nodiscard]] bool is_undone(const Turn& turn, const std::string& path) const {
    return !last_.contains(path) && !turn.may_be_omitted_later && !left_out_.contains(path);
  }

  void start_at(const Turn& base, bool brings_rejected) {
    rest_.base = base.said->run;
    steps_ = steps_between(base.steps, last_);
    for (const auto& [path, step] : base.steps) {
      if (!last_.contains(path)) {
        if (!is_undone(base, path)) {
          steps_.erase(path);
        }
      } else if (presence_of(step, look_at(path).version) == Presence::kLacks) {
        if (brings_rejected) {
          steps_[path] = last_.at(path);
        } else {
          rest_.rejected.insert(path);
        }
      }
    }
  }

  // The user may have taken single files. Nothing says that they came from this run, so only those
  // change which the last patch shows. Gives whether any does.
  bool start_at_its_files(const Turn& turn) {
    bool has_any = false;
    for (const auto& [path, step] : turn.steps) {
      if (!are_alike(look_at(path).version, step.to)) {
        continue;
      }
      if (const auto last = last_.find(path);
          last != last_.end() && step.to.mode != Mode::kAbsent) {
        steps_[path] = {step.to, last->second.to};
        rest_.rejected.erase(path);
        has_any = true;
      } else if (is_undone(turn, path) && !steps_.contains(path)) {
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
