#include "p256.hpp"

#include <nettle/asn1.h>
#include <nettle/bignum.h>
#include <nettle/ecc-curve.h>
#include <nettle/ecdsa.h>

#include "runwax/digest/digest.hpp"
#include "runwax/site/pem.hpp"

namespace runwax::receipt::p256 {
namespace {

// Two numbers, in the type that Nettle has for a signature's.
struct Pair : dsa_signature {
  Pair() : dsa_signature{} { dsa_signature_init(this); }
  explicit Pair(std::string_view bare) : Pair() {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(bare.data());
    nettle_mpz_set_str_256_u(r, kNumberBytes, bytes);
    nettle_mpz_set_str_256_u(s, kNumberBytes, bytes + kNumberBytes);
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() { dsa_signature_clear(this); }

  [[nodiscard]] std::string der() const {
    const auto tagged = [](char tag, const std::string& content) {
      return std::string{tag, static_cast<char>(content.size())} + content;
    };
    const auto integer = [&](const mpz_t number) {
      std::string bytes(nettle_mpz_sizeinbase_256_s(number), '\0');
      nettle_mpz_get_str_256(bytes.size(), reinterpret_cast<uint8_t*>(bytes.data()), number);
      return tagged(ASN1_INTEGER, bytes);
    };
    constexpr char kSequenceTag = 0x30;
    return tagged(kSequenceTag, integer(r) + integer(s));
  }

  // Only the one form that DER allows, with nothing after it.
  bool read_der(std::string_view text) {
    constexpr unsigned kMostBits = (8 * kNumberBytes) + 1;
    const std::string_view inside = site::inside_sequence(text).value_or("");
    asn1_der_iterator item{.type = ASN1_SEQUENCE};
    return asn1_der_iterator_first(&item, inside.size(),
                                   reinterpret_cast<const uint8_t*>(inside.data())) ==
               ASN1_ITERATOR_PRIMITIVE &&
           asn1_der_get_bignum(&item, r, kMostBits) == 1 &&
           asn1_der_iterator_next(&item) == ASN1_ITERATOR_PRIMITIVE &&
           asn1_der_get_bignum(&item, s, kMostBits) == 1 && der() == text;
  }
};

struct Point : ecc_point {
  explicit Point(std::string_view bare) : ecc_point{} {
    ecc_point_init(this, nettle_get_secp_256r1());
    const Pair numbers(bare);
    is_on_curve = ecc_point_set(this, numbers.r, numbers.s) == 1;
  }
  Point(const Point&) = delete;
  Point& operator=(const Point&) = delete;
  ~Point() { ecc_point_clear(this); }

  bool is_on_curve = false;
};

}  // namespace

bool is_on_curve(std::string_view point) {
  return Point(point).is_on_curve;
}

bool verifies(std::string_view point, std::string_view message, std::string_view signature) {
  const Point key(point);
  const digest::Digest digest = digest::of_bytes(message);
  Pair pair;
  return key.is_on_curve && pair.read_der(signature) &&
         ecdsa_verify(&key, digest.bytes.size(), digest.bytes.data(), &pair) == 1;
}

std::optional<std::string> der_of_bare(std::string_view bare) {
  return bare.size() == 2 * kNumberBytes ? std::optional(Pair(bare).der()) : std::nullopt;
}

}  // namespace runwax::receipt::p256
