#include "runwax/sys/passwd.hpp"

#include <pwd.h>

#include <array>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::sys {
namespace {

// Empty if the image is the cause. A failure of the host must not move $HOME.
Fd open_passwd(const Root& rootfs, int flags) {
  Fd file = rootfs.try_open("/etc/passwd", flags);
  if (!file && !contains(std::array{ENOENT, ENOTDIR, ELOOP, ENAMETOOLONG, EXDEV, EACCES}, errno)) {
    fail_with(errno, "open the image's /etc/passwd");
  }
  return file;
}

}  // namespace

void for_each_account(std::string text, const std::function<void(const passwd&)>& visit) {
  const Stream stream = open_text(text);
  // Room for any line: fgetpwent would read a long one anew for each KiB of it.
  std::string line(text.size() + 3, '\0');
  passwd fields{};
  passwd* entry = nullptr;
  while (::fgetpwent_r(stream.get(), &fields, line.data(), line.size(), &entry) == 0) {
    if (entry->pw_dir != nullptr) {
      visit(*entry);
    }
  }
}

std::optional<PasswdEntry> find_in_passwd(std::string text, uid_t uid) {
  std::optional<PasswdEntry> first;
  for_each_account(std::move(text), [&](const passwd& account) {
    if (!first && account.pw_uid == uid) {
      first = {account.pw_name, account.pw_dir};
    }
  });
  return first;
}

std::optional<PasswdEntry> find_image_user(const Root& rootfs, uid_t uid) {
  // Looked at before it is opened, because opening a device or a FIFO has effects of its own.
  const Fd place = open_passwd(rootfs, O_PATH);
  if (!place || !S_ISREG(stat_fd(place.get()).st_mode)) {
    return std::nullopt;
  }
  const Fd file = open_passwd(rootfs, O_RDONLY | O_NONBLOCK);
  if (!file) {
    return std::nullopt;
  }
  return find_in_passwd(
      with_context("the image's /etc/passwd", [&] { return read_all(file.get()); }), uid);
}

}  // namespace runwax::sys
