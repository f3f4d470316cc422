#include "matcher.hpp"

#include "runwax/git/ancestry.hpp"

namespace runwax::evidence {
namespace {

constexpr size_t kMostForksKept = 1024;

bool has_paths_of(const Pool& pool, const git::Change& change) {
  std::set<std::string_view> keys;
  for (const auto& steps : pool) {
    for (const Step& step : steps->all) {
      for (const std::string_view line : step.commit->files) {
        keys.insert(line.substr(0, line.find(' ')));
      }
    }
  }
  return std::ranges::all_of(change, [&](const auto& one) { return keys.contains(one.first); });
}

}  // namespace

// An earlier run may never have been branched, and then has no evidence.
Pool Matcher::with_earlier_runs(const std::string& run) {
  if (line_.first != run) {
    const auto own = evidence_.of(run);
    Pool pool;
    for (const std::string& earlier : own->attestations[0]->said.line) {
      if (auto steps = evidence_.try_of(earlier)) {
        pool.push_back(std::move(steps));
      }
    }
    pool.push_back(own);
    line_ = {run, std::move(pool)};
  }
  return line_.second;
}

// The commit itself, or one that stands for it.
std::optional<std::string> Matcher::find_in_history(const std::string& tip,
                                                    const std::string& original) {
  for (auto [other, end] = stand_ins_.equal_range(original); other != end; ++other) {
    if (!borrowed_.contains(other->second) && git::reaches(objects_, tip, other->second)) {
      return other->second;
    }
  }
  return git::reaches(objects_, tip, original) ? std::optional(original) : std::nullopt;
}

// With no commit to begin at, that is the whole history.
Stretch Matcher::stretch_from(std::string start, const std::string& tip) {
  if (stand_ins_.contains(start) && !tip.empty()) {
    start = find_in_history(tip, start).value_or(stand_ins_.find(start)->second);
  }
  if (const auto fork = forks_.find(start); tip == base_ && fork != forks_.end()) {
    return {fork->second, tip};
  }
  return {objects_.try_commit(start) ? start : "", tip};
}

Stretch Matcher::stretch_before(const git::Commit& commit, const Attestation& said) {
  const bool follows_last = series_.last == last_user_ && last_user_ == commit.first_parent();
  if (series_.run != said.run || (series_.last != commit.id && !follows_last)) {
    series_ = {.run = said.run, .before = stretch_from(said.base, commit.first_parent())};
  }
  series_.last = commit.id;
  return series_.before;
}

std::vector<Step> Matcher::list_carried(const Attestation& said) {
  std::vector<Step> carried;
  for (const auto& steps : said.line.empty() ? Pool() : with_earlier_runs(said.run)) {
    std::ranges::copy_if(steps->all, std::back_inserter(carried), [&](const Step& step) {
      return step.commit->source.empty() && step.by->said.run != said.run &&
             step.by->said.grant == said.grant;
    });
  }
  return carried;
}

Landing Matcher::landing_of(const git::Commit& commit, const Step& first, const Step& last) {
  Landing landing{{stretch_before(commit, first.by->said).since, commit.first_parent()}};
  for (const Step& step : list_carried(last.by->said)) {
    const auto user = users_.find(step.work());
    if (user != users_.end() && git::reaches(objects_, commit.id, user->second)) {
      git::Change later = step.change();
      later.merge(landing.carried);
      landing.carried = std::move(later);
    }
  }
  return landing;
}

// A run may have made one change twice, so what is unused comes first.
Match Matcher::find_in(const git::Commit& commit, const git::Change& change, const Pool& pool) {
  std::map<std::pair<Vouched*, Vouched*>, Landing> landings;
  const auto compare = [&](const git::Change& sum, const Step& first, const Step& last) {
    const auto [landing, is_new] = landings.try_emplace({first.by.get(), last.by.get()});
    if (is_new) {
      landing->second = landing_of(commit, first, last);
    }
    return comparer_.difference(sum, change, landing->second);
  };
  // In a rebase, that is the step after the last one.
  for (const auto& steps : pool) {
    const auto last = steps->places.find(last_used_);
    if (last != steps->places.end() && last->second + 1 < steps->all.size() &&
        sys::contains(commit.parents, last_user_)) {
      const Step& next = steps->all[last->second + 1];
      if (!users_.contains(next.work()) && compare(next.change(), next, next).empty()) {
        return match_of_chain(pool, {next});
      }
    }
  }
  ChainSearch search(pool, change.size(), compare);
  for (const bool is_used : {false, true}) {
    for (const auto& steps : pool) {
      for (const Step& first : steps->all) {
        auto chain =
            users_.contains(first.work()) == is_used ? search.from(first) : std::vector<Step>();
        if (!chain.empty()) {
          return match_of_chain(pool, std::move(chain));
        }
      }
    }
  }
  return {.fault = search.nearest};
}

Match Matcher::find_named(const git::Commit& commit, bool needs_evidence) {
  Pool pool;
  for (const std::string& run : commit.runs) {
    if (auto steps = needs_evidence ? evidence_.of(run) : evidence_.try_of(run)) {
      for (const auto& vouched : steps->attestations) {
        note_earlier_uses(vouched->said);
      }
      pool.push_back(std::move(steps));
    }
  }
  if (const Step* const same = find_step(pool, commit.id)) {
    return {.steps = {*same}, .is_identical = true};
  }
  return commit.parents.size() > 1 ? Match() : find_in(commit, *edits_.of(commit), pool);
}

// With an `earlier_run`, only in a line that has it. Several runs may have made the same change,
// and only one of them pass, or be unused.
Match Matcher::find_unnamed(const git::Commit& commit, const std::string& earlier_run) {
  const auto change = edits_.of(commit);
  Match best;
  std::array<bool, 3> best_merits{};
  for (const std::string& run : evidence_.runs_that_may_have(*change)) {
    const Pool pool = with_earlier_runs(run);
    const bool is_of_line = earlier_run.empty() || run == earlier_run ||
                            sys::contains(pool.back()->attestations[0]->said.line, earlier_run);
    if (!is_of_line || !has_paths_of(pool, *change)) {
      continue;
    }
    for (const auto& vouched : pool.back()->attestations) {
      note_earlier_uses(vouched->said);
    }
    Match match = find_in(commit, *change, pool);
    if (match.steps.empty()) {
      continue;
    }
    const bool is_grounded = !find_missing_ground(commit, match);
    const std::array merits{passes_(match, is_grounded), !users_.contains(match.steps[0].work()),
                            is_grounded};
    if (merits >= best_merits) {
      best = std::move(match);
      best_merits = merits;
    }
    if (merits == std::array{true, true, true}) {
      break;
    }
  }
  return best;
}

void Matcher::note_fork(const git::Commit& commit) {
  std::string fork = commit.id;
  for (const std::string& parent : commit.parents) {
    const auto known = forks_.find(parent);
    const std::string& own = known == forks_.end() ? parent : known->second;
    fork = commit.parents.size() == 1 || own == base_ ? own : fork;
  }
  if (forks_.size() == kMostForksKept) {
    forks_.erase(forked_.front());
    forked_.pop_front();
  }
  forked_.push_back(commit.id);
  forks_[commit.id] = std::move(fork);
}

Match Matcher::find(const git::Commit& commit) {
  note_fork(commit);
  const bool is_merge = commit.parents.size() > 1;
  if (commit.runs.empty()) {
    try {
      return is_merge ? Match() : find_unnamed(commit, "");
    } catch (const git::TooManyPaths& error) {
      return {.fault = error.what()};  // it claims nothing, so --allow-unattested may pass it
    }
  }
  // The message of a merge may quote any trailer.
  return find_named(commit, /*needs_evidence=*/!is_merge);
}

// Any use of a run's work comes after the commit that it began at, or after what stands for that.
void Matcher::note_earlier_uses(const Attestation& said) {
  const auto fork = forks_.find(said.base);
  if ((fork == forks_.end() ? said.base : fork->second) == base_ ||
      !searched_.insert(digest::of_words(std::array{said.run, said.grant})).second) {
    return;
  }
  Names others = said.line;
  if (said.base.empty() || fork != forks_.end() || !git::reaches(objects_, base_, said.base)) {
    others.insert(others.begin(), said.follows.begin(), said.follows.end());
  }
  for (const std::string& run : others) {
    const auto steps = evidence_.try_of(run);
    for (const auto& vouched : steps ? steps->attestations : Steps().attestations) {
      note_earlier_uses(vouched->said);
    }
  }
  const auto last = std::pair(last_used_, last_user_);
  for (const auto ids = edits_.commits_in(stretch_from(said.base, base_));
       const std::string& id : *ids) {
    if (!earlier_.contains(id)) {
      note_earlier_use(*objects_.commit(id), said.run);
    }
  }
  std::tie(last_used_, last_user_) = last;
}

void Matcher::note_earlier_use(const git::Commit& commit, const std::string& run) {
  Match match;
  try {
    if (sys::contains(commit.runs, run)) {
      match = find_named(commit, /*needs_evidence=*/false);
    } else if (commit.runs.empty() && commit.parents.size() < 2) {
      match = find_unnamed(commit, run);
    }
  } catch (const sys::Error& error) {
    sys::fail("whether commit {:.12} has used the evidence already is not known: {}", commit.id,
              error.what());
  }
  if (!match.steps.empty() && earlier_.insert(commit.id).second) {
    note_use(commit, match);
  }
}

void Matcher::note_use(const git::Commit& commit, const Match& match) {
  // It may have passed with --allow-other-base, or lie before the range.
  if (!match.is_identical && !stands_on(commit, match, match.steps[0].by->said.base)) {
    borrowed_.insert(commit.id);
  }
  for (const Step& step : match.all()) {
    users_.try_emplace(step.work(), commit.id);
    if (!match.is_identical) {
      stand_ins_.emplace(step.commit->id, commit.id);
    }
  }
  last_used_ = match.steps.back().commit->id;
  last_user_ = commit.id;
}

std::string Matcher::use(const git::Commit& commit, const Match& match) {
  const Attestation& first = match.steps.front().by->said;
  const Attestation& last = match.steps.back().by->said;
  Arrival arrival{commit,
                  match,
                  with_earlier_runs(last.run),
                  list_carried(last),
                  {stretch_from(first.base, base_)}};
  if (first.run != last.run) {
    arrival.line.push_back(evidence_.of(first.run));
  }
  if (!match.is_identical) {
    arrival.stretches.push_back(stretch_before(commit, first));
  }
  std::string fault = returns_.find(arrival);
  note_use(commit, match);
  return fault;
}

bool Matcher::is_in_history(const git::Commit& commit, const std::string& original) {
  return std::ranges::any_of(commit.parents, [&](const std::string& parent) {
    return find_in_history(parent, original).has_value();
  });
}

// A rebase leaves out a merge, and a commit that would change nothing. Its parents then count.
bool Matcher::was_dropped(const git::Commit& commit, const Match& match,
                          const std::string& original) {
  const Attestation& said = match.steps[0].by->said;
  Pool pool = with_earlier_runs(said.run);
  for (const std::string& run : said.follows) {
    if (auto steps = evidence_.try_of(run)) {
      pool.push_back(std::move(steps));
    }
  }
  std::set<std::string> met;
  for (Names waiting{original}; !waiting.empty();) {
    const std::string id = std::move(waiting.back());
    waiting.pop_back();
    if (!met.insert(id).second || is_in_history(commit, id)) {
      continue;
    }
    const Step* const step = find_step(pool, id);
    if (step == nullptr || step->commit->parents.empty() ||
        (step->commit->parents.size() == 1 &&
         !comparer_.difference(step->change(), {}, landing_of(commit, *step, *step)).empty())) {
      return false;
    }
    waiting.insert(waiting.end(), step->commit->parents.begin(), step->commit->parents.end());
  }
  return true;
}

bool Matcher::stands_on(const git::Commit& commit, const Match& match, const std::string& ground) {
  // Along a branch, each commit would otherwise search the same history again.
  const bool follows_last = !commit.parents.empty() && commit.parents[0] == grounded_.first;
  return (follows_last && grounded_.second.contains(ground)) || is_in_history(commit, ground) ||
         was_dropped(commit, match, ground);
}

std::optional<std::string> Matcher::find_missing_ground(const git::Commit& commit,
                                                        const Match& match) {
  std::set<std::string_view> own;
  std::set<std::string> grounds;
  for (const Step& step : match.steps) {
    own.insert(step.commit->id);
    grounds.insert(step.by->said.base);
  }
  if (!match.is_identical) {
    grounds.emplace(match.steps[0].first_parent());
  }
  for (const std::string& ground : grounds) {
    if (!own.contains(ground) && !stands_on(commit, match, ground)) {
      return ground;
    }
  }
  grounded_ = {commit.id, std::move(grounds)};
  return std::nullopt;
}

}  // namespace runwax::evidence
