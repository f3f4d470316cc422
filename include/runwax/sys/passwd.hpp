#pragma once

#include <pwd.h>

#include <functional>
#include <optional>
#include <string>

#include "runwax/sys/root.hpp"

// Accounts in the form of /etc/passwd, of the host or of an image. For any process.
namespace runwax::sys {

struct PasswdEntry {
  std::string name;
  std::string home;
};

// `text` is in the form of /etc/passwd.
void for_each_account(std::string text, const std::function<void(const passwd&)>& visit);
std::optional<PasswdEntry> find_in_passwd(std::string text, uid_t uid);
// By an image's /etc/passwd, which may be missing, huge or no file at all.
std::optional<PasswdEntry> find_image_user(const Root& rootfs, uid_t uid);

}  // namespace runwax::sys
