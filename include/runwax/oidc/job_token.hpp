#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "runwax/json/document.hpp"
#include "runwax/receipt/key.hpp"
#include "runwax/site/directories.hpp"

// The OIDC token by which a CI service vouches for the key of one job: what it says, and its file
// in the config directory. For any process. Only issuer.hpp checks who signed it.
namespace runwax::oidc {

inline constexpr const char* kJobTokenFile = "job-token.jwt";
inline constexpr size_t kMaxJobTokenBytes = size_t{32} << 10;
// How far the clocks of a runner and its issuer may differ.
inline constexpr std::chrono::seconds kClockSkew{60};

std::string audience_of(const receipt::PublicKey& key);

// No message of a failure holds the token's text.
struct JobToken {
  // Fails unless it is a JWT with an algorithm that the gate knows, a key id, an issuer and an end.
  static JobToken parse(std::string_view text);

  // Fails unless this key is its one audience.
  void require_audience(const receipt::PublicKey& key) const;
  // `time` is as a receipt has it. `grace` is added to its end.
  void require_valid_at(const std::string& time, std::chrono::seconds grace = {}) const;
  // Both, for a run that begins now.
  void require_fit_for(const receipt::PublicKey& key) const;
  // The first claim in which they differ, beside those that are new in each token. Empty if none.
  [[nodiscard]] std::string find_other_claim(const JobToken& other) const;

  std::string text;
  std::string algorithm;
  std::string key_id;
  std::string issuer;
  std::chrono::sys_seconds begins;
  std::chrono::sys_seconds ends;
  json::Value claims;
};

// Nothing unless the key is a job's. The token may have expired. A damaged one is a Refusal.
std::optional<JobToken> load_job_token(const site::PrivateDirectory& config);
// Its text, for a run that begins now. Refuses one that is not valid, as the gate would fail the
// run.
std::optional<std::string> vouch_for_start(const site::PrivateDirectory& config);

}  // namespace runwax::oidc
