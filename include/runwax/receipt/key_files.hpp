#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runwax/receipt/key.hpp"
#include "runwax/site/directories.hpp"

// The keys in the config directory. One that is missing or invalid is a policy::Refusal.
namespace runwax::receipt {

inline constexpr const char* kSigningKeyFile = "signing.key";
inline constexpr const char* kPublicKeyFile = "signing.pub";

struct KeySetup {
  PublicKey key;
  bool made_signing_key = false;
  bool made_public_key = false;
};

// Makes whichever of the two files is missing, from the PEM file `import_path` unless that is
// empty. Overwrites nothing, and fails if a file that exists holds another key.
KeySetup ensure_key(const site::PrivateDirectory& config, const std::string& import_path = {});

PublicKey load_public_key(const site::PrivateDirectory& config);
// Refuses any key but `expected`, the one that the journal's next receipt needs, and finishes a
// rotation that was cut short. The caller holds the journal's lock.
SigningKey load_signing_key(const site::PrivateDirectory& config,
                            const std::optional<PublicKey>& expected);

// A rotation stages the key, signs its receipt, and then installs the key.
void stage_key(const site::PrivateDirectory& config, const SigningKey& next);
void install_staged_key(const site::PrivateDirectory& config, const PublicKey& next);
// Keeps the public half of a key for those who hold exports that it signed. Returns the path.
std::string keep_retired_key(const site::PrivateDirectory& config, const PublicKey& retired);

}  // namespace runwax::receipt
