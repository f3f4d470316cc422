#include "runwax/receipt/outside.hpp"

#include "key_fault.hpp"
#include "runwax/policy/signer.hpp"
#include "runwax/receipt/journal.hpp"

namespace runwax::receipt {
namespace {

PublicKey read_named_key(const std::string& path) {
  try {
    const std::string pem = sys::with_context(path, [&] {
      const sys::Fd file = sys::try_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
      return sys::read_all(sys::check(file.get(), "open it"), kMaxKeyFileBytes);
    });
    return PublicKey::from_pem(path, pem);
  } catch (const sys::Error& error) {
    // The parser's own remedy is meant for those who verify.
    const auto* fault = dynamic_cast<const KeyFault*>(&error);
    throw Refusal(code::kKeyInvalid,
                  "the signer's public_key: " + (fault != nullptr ? fault->cause : error.what()),
                  "write the key there as `openssl pkey -pubout` does, or correct the policy",
                  "the signer's public key is invalid");
  }
}

// By what is public alone, so it is known even if nothing here can sign with it.
std::optional<PublicKey> key_in_force(const site::Directories& directories) {
  if (auto key = journal_key(directories.data)) {
    return key;
  }
  return has_key_file(directories.config, kPublicKeyFile)
             ? std::optional(load_public_key(directories.config))
             : std::nullopt;
}

[[noreturn]] void refuse_unrotated(const std::optional<OutsideSigner>& named,
                                   const PublicKey& present) {
  const std::string cause =
      named ? fmt::format("the policy's signer has the key {}, and the key that signs now is {}",
                          named->key.text(), present.text())
            : "the policy names no signer, and the key that signs now is an outside signer's";
  throw Refusal(code::kKeyInvalid, cause,
                fmt::format("run `runwax key rotate` to change to {}, or undo the policy's change",
                            named ? "the policy's key" : "a key file"),
                "the policy names another key than the one that signs");
}

// Takes on the key only if it is the present one, or if `is_first` and there is none.
bool put_in_force(const site::Directories& directories, Signer& signer, const OutsideSigner& named,
                  bool is_first) {
  const auto has_the_key = [&] {
    const auto present = key_in_force(directories);
    return present ? *present == named.key : is_first;
  };
  if (!has_the_key()) {
    return false;
  }
  signer.try_out(directories.config, named);
  const sys::Fd lock = lock_key_files(directories.config);
  if (!has_the_key()) {
    return false;  // a rotation came between
  }
  // A rotation to this key was cut short, and must not leave the retired key behind.
  if (has_key_file(directories.config, kStagedSignerFile) && journal_key(directories.data)) {
    const auto staged = load_outside_signer(directories.config, kStagedSignerFile);
    if (staged && staged->key == named.key) {
      Writer(directories.data).settle_key(directories.config, signer);
    }
  }
  store_key_file(directories.config, kOutsideSignerFile, json::serialize(named), 0600);
  return true;
}

}  // namespace

std::optional<OutsideSigner> signer_named_by(const site::Site& site) {
  const auto entry = policy::SignerEntry::of(site.policy_document);
  if (!entry) {
    return std::nullopt;
  }
  OutsideSigner signer{entry->command, read_named_key(entry->public_key)};
  signer.command[0] = entry->find_program();
  return signer;
}

bool follow_policy(const site::Directories& directories, Signer& signer,
                   const std::optional<OutsideSigner>& named) {
  if (load_outside_signer(directories.config) == named) {
    return false;
  }
  if (named && put_in_force(directories, signer, *named, /*is_first=*/false)) {
    return true;
  }
  // This finishes a rotation that was cut short.
  const PublicKey present = present_key(directories, signer);
  if (load_outside_signer(directories.config) != named) {
    refuse_unrotated(named, present);
  }
  return false;
}

void prove_signing(const site::Directories& directories, Signer& signer,
                   const std::optional<OutsideSigner>& named) {
  try {
    if (!follow_policy(directories, signer, named) && named) {
      signer.try_out(directories.config, *named);
    }
  } catch (const sys::Error& error) {
    refuse_journal(error);
  }
  check_signing(directories, signer);
}

KeySetup set_up_key(const site::Directories& directories, Signer& signer,
                    const std::optional<OutsideSigner>& named, const std::string& import_path) {
  const site::PrivateDirectory& config = directories.config;
  if (named && !import_path.empty()) {
    sys::fail("the policy names a signer, which takes the place of a key file; leave out --key");
  }
  const auto expected = journal_key(directories.data);
  const bool lacks_public_key = !has_key_file(config, kPublicKeyFile);
  if (lacks_public_key && !expected) {
    // The operator starts afresh, after a key was lost.
    const sys::Fd lock = lock_key_files(config);
    if (!key_in_force(directories)) {
      remove_key_file(config, kOutsideSignerFile);
    }
  }
  auto noted = load_outside_signer(config);
  const bool is_made =
      named && !noted &&
      put_in_force(directories, signer, *named, !has_key_file(config, kSigningKeyFile));
  noted = is_made ? named : noted;
  if (!noted || !import_path.empty()) {
    return signer.ensure_key(config, expected, import_path);
  }
  if (lacks_public_key) {
    const sys::Fd lock = lock_key_files(config);
    store_key_file(config, kPublicKeyFile, key_in_force(directories).value_or(noted->key).pem(),
                   0644);
  }
  return {expected.value_or(noted->key), is_made, lacks_public_key};
}

bool is_failure_of_signer(const sys::Error& error) {
  const auto* refusal = dynamic_cast<const Refusal*>(&error);
  return refusal != nullptr && refusal->reason_code() == code::kSignerFailed;
}

}  // namespace runwax::receipt
