#pragma once

#include <algorithm>
#include <vector>

#include "runwax/receipt/model_use.hpp"

// The sum of a run's tokens. The broker and the supervisor hold it to the budget, and the verbs
// show it as a `Tally`.
namespace runwax::receipt {

struct Spending {
  static Spending of(const std::vector<ModelUse>& models) {
    Spending all;
    for (const ModelUse& one : models) {
      for (const uint64_t tokens : {one.input_tokens, one.output_tokens}) {
        all.tokens += std::min(tokens, UINT64_MAX - all.tokens);
      }
      all.unknown += one.unknown.value_or(0);
    }
    return all;
  }

  uint64_t tokens = 0;
  uint64_t unknown = 0;  // requests whose usage could not be read
};

}  // namespace runwax::receipt
