#pragma once

#include <string>

#include "runwax/receipt/key.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/site/directories.hpp"

// The public keys in the config directory, for any process. The private key is the signer's.
namespace runwax::receipt {

inline constexpr const char* kSigningKeyFile = "signing.key";
inline constexpr const char* kPublicKeyFile = "signing.pub";

// Held by `setup` and by a rotation, so that two at once agree on one key.
sys::Fd lock_key_files(const site::PrivateDirectory& config);
void store_key_file(const site::PrivateDirectory& config, const std::string& name,
                    std::string_view pem, mode_t mode);
// A parser's message holds a cause and a remedy, as a refusal does.
[[noreturn]] void refuse_key_file(const sys::Error& failure);

// One that is missing or invalid is a Refusal.
PublicKey load_public_key(const site::PrivateDirectory& config);
// Keeps the public half of a key for those who hold exports that it signed. Returns the path.
std::string keep_retired_key(const site::PrivateDirectory& config, const PublicKey& retired);

}  // namespace runwax::receipt
