#include "runwax/sys/selinux.hpp"

#include <linux/magic.h>
#include <sys/xattr.h>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::sys {
namespace {

// Until a policy is loaded, the kernel accepts any label and applies none.
bool has_selinux_policy(const Fd& selinuxfs) {
  return selinuxfs && static_cast<uint32_t>(filesystem_type(selinuxfs.get())) == SELINUX_MAGIC &&
         !list_directory(open_directory(selinuxfs.get(), "class").get()).empty();
}

}  // namespace

void require_usable_label(const std::string& label) {
  if (label.empty()) {
    return;
  }
  const Fd selinuxfs = try_open(AT_FDCWD, "/sys/fs/selinux", O_PATH);
  if (!has_selinux_policy(selinuxfs)) {
    fail("SELinux is not enabled on this host; remove the label");
  }
  // The policy may forbid the question. The kernel then judges the label when it is used, but a
  // quotation mark would end it early among a mount's options.
  const Fd question = try_open(selinuxfs.get(), "context", O_RDWR);
  if (label.find('"') != std::string::npos ||
      (question && ::write(question.get(), label.data(), label.size()) < 0 && errno == EINVAL)) {
    fail("this host's SELinux policy has no label {}", quoted(label));
  }
}

// Unlike mount(2), fsconfig takes each option alone, and would keep quotation marks.
std::vector<FilesystemOption> with_label(std::vector<FilesystemOption> options,
                                         const std::string& label) {
  if (!label.empty()) {
    options.emplace_back("context", label);
  }
  return options;
}

void set_label(const std::string& path, const std::string& label) {
  if (!label.empty()) {
    check(::lsetxattr(path.c_str(), "security.selinux", label.c_str(), label.size() + 1, 0),
          "set the SELinux label {}", quoted(label));
  }
}

void set_labels_beneath(int directory, const std::string& label) {
  if (label.empty()) {
    return;
  }
  for (const std::string& name : list_directory(directory)) {
    set_label(fd_path(directory) + "/" + name, label);
    if (const auto status = try_stat(directory, name); status && S_ISDIR(status->st_mode)) {
      set_labels_beneath(open_file(directory, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).get(),
                         label);
    }
  }
}

}  // namespace runwax::sys
