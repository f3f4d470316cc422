#include "runwax/policy/roots.hpp"

#include "exposure.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/site/pem.hpp"

namespace runwax::policy {
namespace {

[[noreturn]] void refuse_roots(code::Code code, const std::string& path, std::string_view fault,
                               std::string_view remedy) {
  throw Refusal(code, fmt::format("the policy's ca_file, {}, {}", path, fault), remedy,
                fmt::format("the policy's ca_file {}", fault));
}

// Only the frame of each is judged, since decoding the keys of a whole bundle would slow each
// start.
void require_certificates(const std::string& path, const std::string& text) {
  size_t count = 0;
  for (const site::PemBlock& block : site::read_pem_blocks(text)) {
    ++count;
    const bool is_labelled = block.label == "CERTIFICATE" || block.label == "TRUSTED CERTIFICATE";
    if (is_labelled && !block.der) {
      refuse_roots(code::kPolicyInvalid, path, fmt::format("is damaged in its block {}", count),
                   "copy the certificate again, whole");
    }
    if (!is_labelled || !site::inside_sequence(block.der.value_or(""))) {
      refuse_roots(code::kPolicyInvalid, path,
                   fmt::format("has no certificate as its block {}", count),
                   "keep only whole certificates there, and no key");
    }
  }
  if (count == 0) {
    refuse_roots(code::kPolicyInvalid, path, "holds no certificate in PEM",
                 "convert one in DER with `openssl x509 -inform der`");
  }
}

std::string read_ca_file(const std::string& path) {
  const sys::Fd place = sys::try_open(AT_FDCWD, path, O_PATH);
  if (place && !S_ISREG(sys::stat_fd(place.get()).st_mode)) {
    refuse_roots(code::kPolicyInvalid, path, "is not a regular file",
                 "name one file that holds all of the certificates");
  }
  const sys::Fd file =
      place ? sys::try_open(AT_FDCWD, sys::fd_path(place.get()), O_RDONLY) : sys::Fd();
  if (!file) {
    refuse_roots(code::kPolicyInvalid, path, "cannot be opened: " + sys::describe_errno(errno),
                 "put the certificates there, or correct the policy");
  }
  // Whoever can change the file can pose as any server, and is then sent the secrets.
  if (const auto exposure = find_exposure(path, file.get())) {
    refuse_roots(code::kUnsafeFile, path, exposure->fault, exposure->remedy);
  }
  if (std::cmp_greater(sys::stat_fd(file.get()).st_size, kMaxRootsBytes)) {
    refuse_roots(code::kPolicyInvalid, path,
                 fmt::format("has more than the limit of {} bytes", kMaxRootsBytes),
                 "keep only the certificates that you need");
  }
  std::string text = sys::read_all(file.get(), kMaxRootsBytes);
  require_certificates(path, text);
  return text;
}

}  // namespace

std::string read_roots(const std::string& ca_file) {
  if (!ca_file.empty()) {
    return read_ca_file(ca_file);
  }
  for (const char* path : kSystemBundles) {
    const sys::Fd file = site::try_reach(path, O_RDONLY);
    if (file && sys::stat_fd(file.get()).st_size > 0) {
      return sys::with_context(path, [&] { return sys::read_all(file.get(), kMaxRootsBytes); });
    }
  }
  return {};
}

}  // namespace runwax::policy
