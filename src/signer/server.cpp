#include "runwax/signer/server.hpp"

#include <sys/prctl.h>

#include <csignal>

#include "key_store.hpp"
#include "runwax/receipt/signer_messages.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::signer {
namespace {

using receipt::SignerReply;
using receipt::SignerRequest;
using receipt::SignerTask;

SignerReply set_up(const site::PrivateDirectory& config, const SignerRequest& request,
                   const std::vector<sys::Fd>& fds) {
  // A pipe may never end, and the caller's lock must not outlast a caller that was interrupted.
  sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "follow the caller");
  const std::string& import_path = request.import_path;
  std::optional<SigningKey> imported;
  if (!import_path.empty()) {
    const sys::Fd file =
        sys::try_open(AT_FDCWD, sys::fd_path(fds.at(2).get()), O_RDONLY | O_NOCTTY);
    imported = SigningKey::read(import_path, sys::check(file.get(), "open {}", import_path));
  }
  const receipt::KeySetup setup = ensure_key(config, request.key, imported);
  return {setup.key, "", setup.made_signing_key, setup.made_public_key};
}

// From their start, since a signer that was replaced may have read them.
SignerReply sign_file(const SigningKey& key, int bytes) {
  sys::check(::lseek(bytes, 0, SEEK_SET), "rewind the bytes to sign");
  return {.signature = key.sign(sys::read_all(bytes, SIZE_MAX))};
}

SignerReply carry_out(const SignerRequest& request, std::vector<sys::Fd>& fds) {
  const site::PrivateDirectory config(std::move(fds.at(0)), request.config_path);
  switch (request.task) {
    case SignerTask::kEnsure:
      return set_up(config, request, fds);
    case SignerTask::kSign:
      return sign_file(load_key(config, request.key), fds.at(1).get());
    case SignerTask::kStage:
      return {stage_key(config)};
    case SignerTask::kSignStaged:
      return sign_file(load_staged_key(config), fds.at(1).get());
    case SignerTask::kSettle:
      if (request.key) {
        install_if_staged(config, *request.key);
      }
      break;
    case SignerTask::kCheck:
      break;
  }
  return {load_key(config, request.key).public_key()};
}

SignerReply reply_to(sys::Received request) {
  try {
    return carry_out(json::deserialize<SignerRequest>("the signer's request", request.bytes),
                     request.fds);
  } catch (const Refusal& refusal) {
    return {.refusal = refusal.parts()};
  } catch (const sys::Error& error) {
    return {.error = error.what()};
  }
}

}  // namespace

bool answer_request(int socket) {
  sys::Received request = sys::receive_with_fds(socket, receipt::kMaxSignerMessage);
  if (request.bytes.empty()) {
    return false;
  }
  const SignerReply reply = reply_to(std::move(request));
  sys::send_with_fds(socket, json::serialize(reply), {});
  return true;
}

}  // namespace runwax::signer
