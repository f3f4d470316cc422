#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "runwax/refusal/refusal.hpp"

// Collects all that is wrong with a plan, in `create` and `check`.
namespace runwax {

// Refusals in the order of finding. `check` prints them all, and `create` throws the first.
class Problems {
 public:
  // Enough to mend at one sitting. It also bounds the time spent on hostile input.
  static constexpr size_t kMost = 100;

  void add(const Refusal& refusal) {
    const auto repeats = [&](const Refusal& earlier) {
      return std::string_view(earlier.what()) == refusal.what();
    };
    if (!full() && std::none_of(found_.begin(), found_.end(), repeats)) {
      found_.push_back(refusal);
    }
  }

  // Runs one judgement, and notes its refusal.
  template <typename Action>
  void attempt(const Action& action) {
    try {
      if (!full()) {
        action();
      }
    } catch (const Refusal& refusal) {
      add(refusal);
    }
  }

  void throw_first() const {
    if (!found_.empty()) {
      throw Refusal(found_.front());
    }
  }

  [[nodiscard]] const std::vector<Refusal>& all() const { return found_; }
  [[nodiscard]] size_t count() const { return found_.size(); }
  [[nodiscard]] bool full() const { return found_.size() >= kMost; }

 private:
  std::vector<Refusal> found_;
};

}  // namespace runwax
