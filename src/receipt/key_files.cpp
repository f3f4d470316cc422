#include "runwax/receipt/key_files.hpp"

#include <sys/file.h>

#include <cstdio>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::receipt {
namespace {

constexpr const char* kStagedKeyFile = "signing.key.next";

// The parsers' messages hold a cause and a remedy, as a refusal does.
template <typename Parse>
auto parse_or_refuse(const Parse& parse) {
  try {
    return parse();
  } catch (const sys::Error& error) {
    throw Refusal(code::kKeyInvalid, error.what(), "restore the file from a backup",
                  "a key file is invalid");
  }
}

SigningKey read_signing_key(const site::PrivateDirectory& config, const char* name) {
  const sys::Fd file = config.open_file(name, O_RDONLY);
  return parse_or_refuse(
      [&] { return SigningKey::read(sys::join_path(config.path(), name), file.get()); });
}

bool has_file(const site::PrivateDirectory& config, const char* name) {
  return sys::try_stat(config.fd(), name).has_value();
}

void store_key_file(const site::PrivateDirectory& config, const std::string& name,
                    std::string_view pem, mode_t mode) {
  sys::with_context(config.path(), [&] {
    sys::replace_under_lock(config.fd(), name, pem, mode, sys::Durability::kSynced);
  });
}

void require_public_half(const site::PrivateDirectory& config, const PublicKey& key) {
  if (load_public_key(config) != key) {
    const std::string path = sys::join_path(config.path(), kPublicKeyFile);
    throw Refusal(code::kKeyInvalid,
                  fmt::format("{} is not the public half of the signing key", path),
                  fmt::format("restore the right pair, or remove {} and run `runwax setup`",
                              sys::shell_word(path)),
                  "the two key files do not match");
  }
}

SigningKey import_key(const std::string& path) {
  return SigningKey::read(path, sys::open_file(AT_FDCWD, path, O_RDONLY).get());
}

}  // namespace

KeySetup ensure_key(const site::PrivateDirectory& config, const std::string& import_path) {
  // Two set-ups at once must agree on one key.
  const sys::Fd lock = sys::open_directory(config.fd(), ".");
  sys::lock_file(lock.get(), LOCK_EX, config.path());

  KeySetup setup{.made_signing_key = !has_file(config, kSigningKeyFile),
                 .made_public_key = !has_file(config, kPublicKeyFile)};
  if (setup.made_signing_key && !setup.made_public_key && import_path.empty()) {
    sys::fail("{} has {} but no {}; give that key with --key, or remove {} to start with a new one",
              config.path(), kPublicKeyFile, kSigningKeyFile, kPublicKeyFile);
  }
  const SigningKey key = [&] {
    if (!import_path.empty()) {
      return import_key(import_path);
    }
    return setup.made_signing_key ? SigningKey::generate()
                                  : read_signing_key(config, kSigningKeyFile);
  }();
  setup.key = key.public_key();
  if (!setup.made_signing_key &&
      read_signing_key(config, kSigningKeyFile).public_key() != setup.key) {
    sys::fail("{} already has another signing key; leave out --key, or use `runwax key rotate`",
              config.path());
  }
  if (!setup.made_public_key) {
    require_public_half(config, setup.key);
  }
  if (setup.made_signing_key) {
    store_key_file(config, kSigningKeyFile, key.pem().view(), 0600);
  }
  if (setup.made_public_key) {
    store_key_file(config, kPublicKeyFile, setup.key.pem(), 0644);
  }
  return setup;
}

PublicKey load_public_key(const site::PrivateDirectory& config) {
  const sys::Fd file = config.open_file(kPublicKeyFile, O_RDONLY, site::Readers::kAnyone);
  const std::string path = sys::join_path(config.path(), kPublicKeyFile);
  return parse_or_refuse([&] {
    return PublicKey::from_pem(
        path, sys::with_context(path, [&] { return sys::read_all(file.get(), kMaxKeyFileBytes); }));
  });
}

SigningKey load_signing_key(const site::PrivateDirectory& config,
                            const std::optional<PublicKey>& expected) {
  SigningKey key = read_signing_key(config, kSigningKeyFile);
  if (expected && key.public_key() != *expected && has_file(config, kStagedKeyFile)) {
    key = read_signing_key(config, kStagedKeyFile);
    if (key.public_key() == *expected) {
      install_staged_key(config, *expected);
    }
  }
  if (expected && key.public_key() != *expected) {
    throw Refusal(
        code::kKeyInvalid,
        fmt::format("{} is not the journal's present key, which is {}",
                    sys::join_path(config.path(), kSigningKeyFile), expected->text()),
        "restore that key or, if it is lost, move the journal aside and run `runwax setup`",
        "the signing key is not the journal's present key");
  }
  require_public_half(config, key.public_key());
  return key;
}

void stage_key(const site::PrivateDirectory& config, const SigningKey& next) {
  store_key_file(config, kStagedKeyFile, next.pem().view(), 0600);
}

// The private key comes last, because its being the old one is what has this done again.
void install_staged_key(const site::PrivateDirectory& config, const PublicKey& next) {
  store_key_file(config, kPublicKeyFile, next.pem(), 0644);
  sys::check(::renameat(config.fd(), kStagedKeyFile, config.fd(), kSigningKeyFile), "replace {}",
             sys::join_path(config.path(), kSigningKeyFile));
  sys::check(::fsync(config.fd()), "sync {}", config.path());
}

std::string keep_retired_key(const site::PrivateDirectory& config, const PublicKey& retired) {
  const std::string name = fmt::format("retired-{:.16}.pub", retired.fingerprint().hex());
  store_key_file(config, name, retired.pem(), 0644);
  return sys::join_path(config.path(), name);
}

}  // namespace runwax::receipt
