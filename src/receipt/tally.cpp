#include "runwax/receipt/tally.hpp"

#include <algorithm>

#include "runwax/policy/model_hosts.hpp"
#include "runwax/receipt/phrases.hpp"

namespace runwax::receipt {
namespace {

// A crowded list has a rule's "*.SUFFIX" for a name, and a masked name keeps only that suffix. The
// workload can bring both about, so either counts as any name that it may stand for.
bool may_serve_models(std::string_view name) {
  const bool is_hidden = name.starts_with("*.") || name.starts_with("[secret ");
  const size_t suffix = name.find('.', name.starts_with('[') ? name.find(']') : 0);
  return is_hidden ? policy::may_serve_models(name.substr(std::min(suffix, name.size())))
                   : policy::serves_models(name);
}

bool is_counted(const RequestRules& rules, const Traffic::Reached& place) {
  return rules && std::ranges::any_of(*rules, [&](const policy::RequestRule& one) {
           return one.api && one.rule.port == place.port && one.rule.covers(place.name);
         });
}

}  // namespace

bool counts_tokens(const RequestRules& rules) {
  return rules && std::ranges::any_of(*rules, [](const auto& one) { return one.api.has_value(); });
}

Tally::Tally(const RequestRules& rules, const std::vector<ModelUse>& models, const Traffic& traffic)
    : Spending(of(models)), knows_places(traffic.complete) {
  for (const Traffic::Reached& place : traffic.reached) {
    if (!is_counted(rules, place)) {
      (may_serve_models(place.name) ? uncounted_model_hosts : other_places)
          .push_back(describe_destination(place.name, place.port));
    }
  }
}

}  // namespace runwax::receipt
