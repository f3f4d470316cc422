#include "runwax/receipt/amendments.hpp"

#include "runwax/sys/text.hpp"

namespace runwax::receipt {

void Amendments::add(const Receipt& receipt) {
  if (receipt.event == Event::kAmend) {
    all_.push_back(receipt.read<Amend>());
  }
}

Names Amendments::rules() const {
  Names rules;
  for (const Amend& one : all_) {
    if (one.allowed) {
      rules.push_back(*one.allowed);
    }
  }
  return rules;
}

std::optional<sys::Duration> Amendments::wall_limit() const {
  std::optional<sys::Duration> limit;
  for (const Amend& one : all_) {
    limit = one.wall_limit ? one.wall_limit->length : limit;
  }
  return limit;
}

std::string Amendments::describe() const {
  Names parts;
  if (const Names added = rules(); !added.empty()) {
    parts.push_back("allowed " + sys::join(added, " "));
  }
  if (const auto limit = wall_limit()) {
    parts.push_back("extended the wall limit to " + sys::format_duration(*limit));
  }
  if (std::ranges::any_of(all_, [](const Amend& one) { return !one.allowed && !one.wall_limit; })) {
    parts.emplace_back("widened in a way that this release does not know");
  }
  return sys::join(parts, "; ");
}

}  // namespace runwax::receipt
