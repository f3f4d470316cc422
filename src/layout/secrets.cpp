#include "runwax/layout/secrets.hpp"

#include <algorithm>

#include "fips.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/sys/file.hpp"

namespace runwax::layout {
namespace {

bool arrives_as_file(const policy::SecretValue& secret) {
  return secret.variable.empty();
}

}  // namespace

std::vector<std::string> secret_variables(const Secrets& secrets) {
  std::vector<std::string> entries;
  for (const policy::SecretValue& secret : secrets) {
    if (!arrives_as_file(secret)) {
      entries.push_back(secret.variable + "=" + secret.bytes);
    }
  }
  return entries;
}

void set_secret_variables(const std::vector<std::string>& entries, spec::Process& process,
                          plan::VariableNames& names) {
  for (const std::string& entry : entries) {
    const std::string name = entry.substr(0, entry.find('='));
    std::erase_if(process.env, [&](const std::string& one) { return one.starts_with(name + "="); });
    process.env.push_back(entry);
    std::erase(names.dropped, name);
    names.passed.push_back(name);
  }
  policy::sort_unique(names.passed);
}

void place_secrets(const Secrets& secrets, Layout& layout) {
  if (std::none_of(secrets.begin(), secrets.end(), arrives_as_file)) {
    return;
  }
  const DiskDirectory place = make_disk_directory(layout.add_sealed_filesystem(), "secrets");
  const int directory = place.directory.get();
  for (const policy::SecretValue& secret : secrets) {
    if (arrives_as_file(secret)) {
      const char* name = secret.name.c_str();
      sys::create_file(directory, name, secret.bytes, 0);
      sys::check(::fchownat(directory, name, layout.user().uid, layout.user().gid, 0),
                 "give away secret {}", name);
      sys::check(::fchmodat(directory, name, S_IRUSR, 0), "set the mode of secret {}", name);
    }
  }
  add_fips_marker(layout.plan(), directory);
  sys::check(::fchmod(directory, 0755), "set the mode of /run/secrets");
  layout.place({.target = "/run/secrets",
                .kind = Placement::Kind::kOwnFile,
                .filesystem = place.filesystem,
                .path = place.name});
}

}  // namespace runwax::layout
