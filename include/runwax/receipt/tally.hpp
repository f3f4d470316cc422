#pragma once

#include <vector>

#include "runwax/receipt/events.hpp"
#include "runwax/receipt/spending.hpp"

// The sum of a run's tokens, and all that the sum may lack. `receipt show`, `runs`, `watch` and the
// gate take it from here, so that none of them shows a part as the whole.
namespace runwax::receipt {

using RequestRules = json::IfSet<std::vector<policy::RequestRule>>;

// Whether any has `api`.
bool counts_tokens(const RequestRules& rules);

struct Tally : Spending {
  Tally(const RequestRules& rules, const std::vector<ModelUse>& models, const Traffic& traffic);

  [[nodiscard]] bool is_complete() const {
    return unknown == 0 && uncounted_model_hosts.empty() && knows_places;
  }

  bool knows_places = false;  // false if the relay failed, and these two lists say nothing
  // The places that were reached under no rule with `api`: those that are known to serve models,
  // and the rest.
  Names uncounted_model_hosts;
  Names other_places;
};

}  // namespace runwax::receipt
