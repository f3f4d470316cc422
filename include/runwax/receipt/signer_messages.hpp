#pragma once

#include "runwax/json/codec.hpp"
#include "runwax/receipt/signer.hpp"
#include "runwax/refusal/refusal.hpp"

// What `Signer` and runwax-signer tell each other, in one packet each way on the signer's stdin.
// After an upgrade a running supervisor may start the new signer, so version 1 must stay served.
namespace runwax::receipt {

inline constexpr size_t kMaxSignerMessage = size_t{32} << 10;

// `Signer` says what each does.
enum class SignerTask : uint8_t { kEnsure, kCheck, kSign, kStage, kSignStaged, kSettle };

constexpr std::array<std::string_view, 6> names_in_json(SignerTask /*unused*/) {
  return {"ensure", "check", "sign", "stage", "sign_staged", "settle"};
}

// Its first descriptor is the config directory. The second is the bytes to sign, or else the
// caller's lock, which thereby lasts until the task is done even if the caller is killed. The
// third is the place of a key to import.
struct SignerRequest {
  static constexpr int kVersion = 1;

  SignerTask task = SignerTask::kCheck;
  std::optional<PublicKey> key;
  std::string import_path;  // both paths are only for the words of a failure
  std::string config_path;
};

struct SignerReply {
  static constexpr int kVersion = 1;

  std::optional<PublicKey> key;
  std::string signature;
  bool made_signing_key = false;
  bool made_public_key = false;
  json::IfSet<RefusalParts> refusal;
  json::IfSet<std::string> error;
};

}  // namespace runwax::receipt
