#include "runwax/runtime/sealed_binary.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include <cstdlib>

#include "own_image.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/procfs.hpp"

namespace runwax::runtime {
namespace {

// Carries the program's real path, which the kernel no longer knows.
constexpr const char* kPathVariable = "_RUNWAX_SEALED";
constexpr int kAllSeals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;

bool& started_sealed() {
  static bool sealed = false;
  return sealed;
}

// Once its descriptor closes, the mount is in no namespace, and nobody can make it writable.
sys::Fd read_only_mount(int program) {
  sys::Fd mount(::open_tree(program, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH));
  if (mount && !sys::try_change_mount(mount.get(), {.set = MOUNT_ATTR_RDONLY}, sys::Depth::kTop)) {
    mount.reset();
  }
  return mount;
}

sys::Fd sealed_copy(int program) {
  constexpr unsigned kExecutable =
      0x10;  // MFD_EXEC, which kernels before 6.3 neither know nor need
  sys::Fd copy(::memfd_create("runwax", MFD_CLOEXEC | MFD_ALLOW_SEALING | kExecutable));
  if (!copy) {
    copy = sys::Fd(
        sys::check(::memfd_create("runwax", MFD_CLOEXEC | MFD_ALLOW_SEALING), "copy the runtime"));
  }
  while (sys::check(::sendfile(copy.get(), program, nullptr, size_t{1} << 30), "copy the runtime") >
         0) {
  }
  sys::check(::fcntl(copy.get(), F_ADD_SEALS, kAllSeals), "seal the copy of the runtime");
  return copy;
}

// A container has no more rights than the user who starts it.
bool is_beyond_callers_reach(int program) {
  const struct stat status = sys::stat_fd(program);
  return ::geteuid() != 0 && status.st_uid == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 &&
         sys::effective_capabilities() == 0;
}

bool is_unwritable(int program) {
  struct statvfs filesystem{};
  const int seals = ::fcntl(program, F_GET_SEALS);
  return (::fstatvfs(program, &filesystem) == 0 && (filesystem.f_flag & ST_RDONLY) != 0) ||
         (seals >= 0 && (seals & kAllSeals) == kAllSeals) || is_beyond_callers_reach(program);
}

// To execute the program a second time would take a tenth of a container's start.
bool try_seal_in_place(int program) {
  const sys::Fd mount = read_only_mount(program);
  const sys::Fd file =
      mount ? sys::try_open(AT_FDCWD, sys::fd_path(mount.get()), O_RDONLY) : sys::Fd();
  return file && try_run_from(file.get());
}

[[noreturn]] void execute_sealed_file(sys::Fd program, const std::string& path,
                                      const std::vector<std::string>& command_line) {
  sys::Fd sealed = read_only_mount(program.get());
  if (!sealed) {
    sealed =
        is_beyond_callers_reach(program.get()) ? std::move(program) : sealed_copy(program.get());
  }
  ::setenv(kPathVariable, path.c_str(), 1);
  ::execveat(sealed.get(), "", sys::c_strings(command_line).data(), environ, AT_EMPTY_PATH);
  sys::fail_with(errno, "execute {}", path);
}

}  // namespace

void execute_sealed(const std::string& program, const std::vector<std::string>& command_line) {
  execute_sealed_file(sys::open_file(AT_FDCWD, program, O_RDONLY), program, command_line);
}

void ensure_sealed(const std::vector<std::string>& command_line) {
  sys::Fd program = sys::open_file(AT_FDCWD, "/proc/self/exe", O_RDONLY);
  if (started_sealed() ? is_unwritable(program.get()) : is_beyond_callers_reach(program.get())) {
    return;
  }
  const std::string& path = sys::own_path();  // while the kernel still knows it
  if (!try_seal_in_place(program.get())) {
    execute_sealed_file(std::move(program), path, command_line);
  }
}

void recognise_sealed_start() {
  if (const char* path = std::getenv(kPathVariable)) {
    sys::set_own_path(path);
    ::unsetenv(kPathVariable);
    ::prctl(PR_SET_NAME, std::string(sys::base_name(sys::own_path())).c_str());
    started_sealed() = true;
  }
}

}  // namespace runwax::runtime
