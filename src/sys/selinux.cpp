#include "runwax/sys/selinux.hpp"

#include <linux/magic.h>
#include <sys/xattr.h>

#include <array>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::sys {
namespace {

constexpr const char* kSelinuxfs = "/sys/fs/selinux";
constexpr const char* kLabelAttribute = "security.selinux";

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
  const Fd selinuxfs = try_open(AT_FDCWD, kSelinuxfs, O_PATH);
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
    check(::lsetxattr(path.c_str(), kLabelAttribute, label.c_str(), label.size() + 1, 0),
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

bool may_read_files_like(const std::string& process_label, int directory) {
  std::array<char, 4096> text{};
  const Fd selinuxfs = try_open(AT_FDCWD, kSelinuxfs, O_PATH);
  const Fd question = try_open(selinuxfs.get(), "access", O_RDWR);
  if (!question ||
      ::getxattr(fd_path(directory).c_str(), kLabelAttribute, text.data(), text.size() - 1) < 0) {
    return false;
  }
  const auto number_of = [&](const char* path) {
    return parse_number<unsigned>(trim(read_file(selinuxfs.get(), path))).value_or(0);
  };
  const std::string asked =
      fmt::format("{} {} {}", process_label, text.data(), number_of("class/file/index"));
  if (::write(question.get(), asked.data(), asked.size()) < 0) {
    return false;
  }
  // The answer begins with the rights, whose bits are counted from 1.
  const std::string answer = read_all(question.get());
  const uint64_t rights =
      parse_number<uint64_t>(answer.substr(0, answer.find(' ')), 16).value_or(0);
  return ((rights << 1 >> number_of("class/file/perms/read")) & 1) != 0;
}

}  // namespace runwax::sys
