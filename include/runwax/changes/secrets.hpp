#pragma once

#include <set>
#include <span>
#include <string>

#include "runwax/changes/encoding.hpp"
#include "runwax/policy/secrets.hpp"

// Finds the values of a run's secrets in what it changed. This runs in a cell.
namespace runwax::changes {

using Secrets = std::span<const policy::SecretValue>;

// Adds the names of those whose value is in the content, as it is. An encoded one goes unseen.
void find_secrets(Secrets secrets, const Content& content, std::set<std::string>& found);

bool holds_secret(Secrets secrets, std::string text);
size_t size_of_longest(Secrets secrets);
// For the names in a helper's reply.
void require_known(Secrets secrets, std::span<const std::string> names);

}  // namespace runwax::changes
