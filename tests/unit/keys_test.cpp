#include <openssl/evp.h>
#include <openssl/x509.h>

#include <memory>
#include <random>

#include "runwax/signer/signing_key.hpp"
#include "runwax/site/pem.hpp"
#include "runwax/sys/temporary.hpp"
#include "support.hpp"

// Keys and signatures, with OpenSSL as the oracle: users check receipts with it, and make keys.
namespace runwax::receipt {
namespace {

using OracleKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using OracleContext = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;

const unsigned char* oracle_bytes(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

class Oracle {
 public:
  explicit Oracle(bool is_ecdsa)
      : key_(is_ecdsa ? EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")
                      : EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
             EVP_PKEY_free),
        digest_(is_ecdsa ? EVP_sha256() : nullptr) {}

  [[nodiscard]] PublicKey public_key() const {
    std::string der(static_cast<size_t>(i2d_PUBKEY(key_.get(), nullptr)), '\0');
    auto* cursor = reinterpret_cast<unsigned char*>(der.data());
    i2d_PUBKEY(key_.get(), &cursor);
    return PublicKey::from_pem("key", write_pem("PUBLIC KEY", der));
  }

  [[nodiscard]] std::string private_der() const {
    const std::unique_ptr<PKCS8_PRIV_KEY_INFO, decltype(&PKCS8_PRIV_KEY_INFO_free)> info(
        EVP_PKEY2PKCS8(key_.get()), PKCS8_PRIV_KEY_INFO_free);
    std::string der(static_cast<size_t>(i2d_PKCS8_PRIV_KEY_INFO(info.get(), nullptr)), '\0');
    auto* cursor = reinterpret_cast<unsigned char*>(der.data());
    i2d_PKCS8_PRIV_KEY_INFO(info.get(), &cursor);
    return der;
  }

  [[nodiscard]] std::string sign(const std::string& message) const {
    const OracleContext context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    std::string signature(128, '\0');
    size_t size = signature.size();
    EVP_DigestSignInit(context.get(), nullptr, digest_, nullptr, key_.get());
    EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                   oracle_bytes(message), message.size());
    return signature.substr(0, size);
  }

  [[nodiscard]] bool verifies(const std::string& message, const std::string& signature) const {
    const OracleContext context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    EVP_DigestVerifyInit(context.get(), nullptr, digest_, nullptr, key_.get());
    return EVP_DigestVerify(context.get(), oracle_bytes(signature), signature.size(),
                            oracle_bytes(message), message.size()) == 1;
  }

 private:
  OracleKey key_;
  const EVP_MD* digest_;
};

signer::SigningKey read_private_pem(const std::string& pem) {
  return signer::SigningKey::read("key", sys::make_memory_file(pem).get());
}

std::vector<std::string> damaged_forms_of(const std::string& signature, std::mt19937& random) {
  std::vector<std::string> forms{"", signature + '\0', signature.substr(1),
                                 signature.substr(0, signature.size() - 1),
                                 std::string(signature.size(), '\0')};
  for (size_t index = 0; index < signature.size(); ++index) {
    forms.push_back(signature);
    forms.back()[index] = static_cast<char>(signature[index] ^ (1U << (random() % 8)));
  }
  return forms;
}

TEST_CASE("a signature is good exactly if OpenSSL takes it") {
  std::mt19937 random(5);
  for (int round = 0; round < 6; ++round) {
    const Oracle oracle(round % 2 == 0);
    const PublicKey key = oracle.public_key();
    const std::string message(random() % 300, 'm');
    const std::string signature = oracle.sign(message);
    REQUIRE(key.verifies(message, signature));
    REQUIRE_FALSE(key.verifies(message + "m", signature));
    for (const std::string& form : damaged_forms_of(signature, random)) {
      REQUIRE(key.verifies(message, form) == oracle.verifies(message, form));
    }
  }
}

TEST_CASE("nobody can make a second Ed25519 signature by adding the group's order") {
  const std::string order{"\xed\xd3\xf5\x5c\x1a\x63\x12\x58\xd6\x9c\xf7\xa2\xde\xf9\xde\x14", 16};
  const std::string whole_order = order + std::string(15, '\0') + '\x10';
  const Oracle oracle(false);
  std::string signature = oracle.sign("m");
  unsigned carry = 0;
  for (size_t index = 0; index < whole_order.size(); ++index) {
    carry += oracle_bytes(signature)[32 + index] + oracle_bytes(whole_order)[index];
    signature[32 + index] = static_cast<char>(carry);
    carry >>= 8U;
  }
  CHECK_FALSE(oracle.public_key().verifies("m", signature));
}

TEST_CASE("an ECDSA signature has one form in DER") {
  const Oracle oracle(true);
  const PublicKey key = oracle.public_key();
  const std::string signature = oracle.sign("m");
  std::string long_length = signature;
  CHECK_FALSE(key.verifies("m", long_length.insert(1, "\x81")));
  std::string padded = signature;
  ++padded[1];
  ++padded[3];
  CHECK_FALSE(key.verifies("m", padded.insert(4, 1, '\0')));
  CHECK(key.accept("m", signature) == signature);
}

TEST_CASE("a private key is read and written as OpenSSL has it, and signs alike") {
  const Oracle oracle(false);
  const std::string pem = write_pem("PRIVATE KEY", oracle.private_der());
  const signer::SigningKey key = read_private_pem(pem);
  CHECK(key.pem() == pem);
  CHECK(key.public_key() == oracle.public_key());
  CHECK(key.sign("m") == oracle.sign("m"));
  CHECK(read_private_pem("Bag Attributes\n    friendlyName: a\n" + pem + "text\n").pem() == pem);
  CHECK_FAILS(read_private_pem(write_pem("PRIVATE KEY", Oracle(true).private_der())),
              "not an Ed25519 key");
  CHECK_FAILS(read_private_pem(write_pem("PRIVATE KEY", oracle.private_der().substr(0, 40))),
              "not an Ed25519 key");
  CHECK_FAILS(read_private_pem(pem.substr(0, pem.rfind("-----END"))), "not a PEM file");
}

TEST_CASE("a private key may bring its public half along, as RFC 5958 has it") {
  const Oracle oracle(false);
  std::string der = oracle.private_der() + std::string("\x81\x21\0", 3) + std::string(32, 'p');
  der[1] = static_cast<char>(der.size() - 2);
  der[4] = 1;
  CHECK(read_private_pem(write_pem("PRIVATE KEY", der)).public_key() == oracle.public_key());
  der[4] = 2;
  CHECK_FAILS(read_private_pem(write_pem("PRIVATE KEY", der)), "not an Ed25519 key");
}

TEST_CASE("a key's PEM may have headers, and stray bytes at the ends of its lines") {
  const PublicKey key = Oracle(true).public_key();
  const auto pem_with = [&](const std::string& headers, const std::string& line_end) {
    return fmt::format("-----BEGIN PUBLIC KEY-----{0}\n{1}{2}{0}\n-----END PUBLIC KEY-----{0}",
                       line_end, headers, key.text());
  };
  for (const std::string& line_end : {std::string(1, '\0'), {"\x1a"}, {"\xc2\xa0"}, {" \r"}}) {
    CHECK(PublicKey::from_pem("key", pem_with("", line_end)) == key);
  }
  CHECK(PublicKey::from_pem("key", pem_with("role: root\n\n", "")) == key);
  CHECK_FAILS(PublicKey::from_pem("key", pem_with("", "*")), "not a PEM file");
  CHECK_FAILS(PublicKey::from_pem("key", pem_with("AAAA\nrole: root\n", "")), "not a PEM file");
}

TEST_CASE("PEM blocks are found among other text, and a damaged one hides no other") {
  const auto blocks = site::read_pem_blocks(
      "# -----BEGIN A-----\n-----BEGIN B----- \r\nZm9v \r\nYg==\r\n-----END B-----\r\n"
      "-----BEGIN C-----\nZm9v\n-----BEGIN D-----\nZm*v\n-----END D-----\n"
      "-----BEGIN E-----\nZm9v\n-----END F-----\n-----BEGIN G-----\nZm9v\n-----END G-----");
  std::string found;
  for (const site::PemBlock& block : blocks) {
    found += block.label + "=" + block.der.value_or("?") + " ";
  }
  CHECK(found == "B=foob C=? D=? E=? G=foo ");
}

}  // namespace
}  // namespace runwax::receipt
