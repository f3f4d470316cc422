#pragma once

#include <optional>
#include <string>

#include "runwax/cli/verb.hpp"
#include "runwax/receipt/envelope.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/sys/units.hpp"

// What the verbs that read the journal share. For `runwax-plan`.
namespace runwax::cli {

// Sets a torn line aside and signs the runs that were lost. If the key or the disk forbids that,
// it only warns, since receipts are needed most when something is broken.
void settle_journal(const site::Directories& directories);
site::Site open_settled_site(const Globals& globals);

// Each throws UsageError.
receipt::Anchor parse_anchor(const std::string& text);
uint64_t parse_limit(const std::optional<int64_t>& limit);

sys::Time time_ago(std::string_view flag, const std::string& duration);

// The config directory and, if its policy can be read, the data directory. Neither need exist.
std::vector<std::string> private_directories(const Globals& globals);

}  // namespace runwax::cli
