#include "runwax/receipt/key_files.hpp"

#include <sys/file.h>

#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::receipt {

sys::Fd lock_key_files(const site::PrivateDirectory& config) {
  sys::Fd lock = sys::open_directory(config.fd(), ".");
  sys::lock_file(lock.get(), LOCK_EX, config.path());
  return lock;
}

void store_key_file(const site::PrivateDirectory& config, const std::string& name,
                    std::string_view pem, mode_t mode) {
  sys::with_context(config.path(), [&] {
    sys::replace_under_lock(config.fd(), name, pem, mode, sys::Durability::kSynced);
  });
}

void refuse_key_file(const sys::Error& failure) {
  throw Refusal(code::kKeyInvalid, failure.what(), "restore the file from a backup",
                "a key file is invalid");
}

PublicKey load_public_key(const site::PrivateDirectory& config) {
  const sys::Fd file = config.open_file(kPublicKeyFile, O_RDONLY, site::Readers::kAnyone);
  const std::string path = sys::join_path(config.path(), kPublicKeyFile);
  try {
    return PublicKey::from_pem(
        path, sys::with_context(path, [&] { return sys::read_all(file.get(), kMaxKeyFileBytes); }));
  } catch (const sys::Error& error) {
    refuse_key_file(error);
  }
}

std::string keep_retired_key(const site::PrivateDirectory& config, const PublicKey& retired) {
  const std::string name = fmt::format("retired-{:.16}.pub", retired.fingerprint().hex());
  store_key_file(config, name, retired.pem(), 0644);
  return sys::join_path(config.path(), name);
}

}  // namespace runwax::receipt
