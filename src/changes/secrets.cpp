#include "runwax/changes/secrets.hpp"

#include <algorithm>

#include "runwax/sys/error.hpp"

namespace runwax::changes {

void find_secrets(Secrets secrets, const Content& content, std::set<std::string>& found) {
  if (secrets.size() == found.size()) {
    return;
  }
  const size_t longest = size_of_longest(secrets);
  // A value may straddle two pieces.
  std::string window;
  content.read([&](std::string_view piece) {
    window.erase(0, window.size() - std::min(window.size(), longest)).append(piece);
    for (const policy::SecretValue& secret : secrets) {
      if (secret.find_in(window) != std::string::npos) {
        found.insert(secret.name);
      }
    }
  });
}

bool holds_secret(Secrets secrets, std::string text) {
  std::set<std::string> found;
  find_secrets(secrets, Content::of_text(std::move(text)), found);
  return !found.empty();
}

size_t size_of_longest(Secrets secrets) {
  size_t longest = 0;
  for (const policy::SecretValue& secret : secrets) {
    longest = std::max(longest, secret.size());
  }
  return longest;
}

void require_known(Secrets secrets, std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (std::ranges::count(secrets, name, &policy::SecretValue::name) == 0) {
      sys::fail("it names a secret that the run does not have");
    }
  }
}

}  // namespace runwax::changes
