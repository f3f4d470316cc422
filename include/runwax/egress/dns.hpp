#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runwax/egress/allowlist.hpp"
#include "runwax/egress/ledger.hpp"

// The resolver that a run is given. For runwax-egress.
namespace runwax::egress {

// The reply to one of the workload's packets; nothing if it is no query. It looks nothing up.
std::optional<std::string> answer_query(std::string_view packet, Allowlist& allowlist,
                                        Ledger& ledger);

}  // namespace runwax::egress
