#pragma once

#include <string>

#include "runwax/oidc/job_token.hpp"

// `setup --oidc-token-from`: asks a CI service to vouch for the key, and stores its token. In
// `runwax-plan`.
namespace runwax::cli {

// A token is published and never loses its worth, so these two fail for a key that may outlive the
// job. They come before `setup` makes or takes a key, and before it asks for a token.
void require_fresh_key_file(const std::string& path);
void require_key_of_job(const site::Directories& directories, bool has_outside_signer);

oidc::JobToken fetch_job_token(const site::PrivateDirectory& config, const receipt::PublicKey& key,
                               const std::string& command);

}  // namespace runwax::cli
