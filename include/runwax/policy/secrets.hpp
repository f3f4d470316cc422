#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runwax/policy/policy.hpp"

// The values behind the policy's handles. They live in memory alone. A bad file is a Refusal.
namespace runwax::policy {

inline constexpr size_t kMaxSecretBytes = size_t{64} << 10;

struct SecretValue {
  // Without the white space and the byte-order mark around it: what a leak would hold.
  [[nodiscard]] std::string_view core() const;

  std::string name;
  std::string variable;  // empty: it arrives as a file
  std::string bytes;     // a variable's has no line end; a file's are as they were
};

SecretValue read_secret(const std::string& name, const Secret& secret);
std::vector<SecretValue> read_secrets(const std::map<std::string, Secret>& secrets);
// USER:PASSWORD, or empty if the proxy wants none.
std::string read_proxy_credentials(const Proxy& proxy);

}  // namespace runwax::policy
