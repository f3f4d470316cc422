#include "runwax/sys/temporary.hpp"

#include <sys/mman.h>
#include <sys/random.h>

#include <cstdio>

#include "runwax/sys/error.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::sys {
namespace {

constexpr const char* kReplacementName = ".replacement.tmp";

}  // namespace

std::string random_name() {
  uint64_t number = 0;
  check(::getrandom(&number, sizeof number, GRND_INSECURE), "make a random name");
  return fmt::format("{:016x}", number);
}

Fd make_nameless_file(int directory) {
  Fd file = try_open(directory, ".", O_TMPFILE | O_RDWR | O_EXCL, 0600);
  if (file || errno != EOPNOTSUPP) {
    check(file.get(), "make a temporary file");
    return file;
  }
  // NFS has no such files.
  const std::string name = fmt::format(".{}.tmp", random_name());
  file = open_file(directory, name, O_RDWR | O_CREAT | O_EXCL, 0600);
  ::unlinkat(directory, name.c_str(), 0);
  return file;
}

Fd make_memory_file(std::string_view bytes) {
  Fd file(check(::memfd_create("runwax", MFD_CLOEXEC), "make a file in memory"));
  write_all(file.get(), bytes);
  check(::lseek(file.get(), 0, SEEK_SET), "rewind a file in memory");
  return file;
}

void replace_through(int directory, const std::string& temporary, const std::string& path,
                     std::string_view bytes, mode_t mode, Durability durability) {
  const Fd file = try_open(directory, temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  check(file.get(), "write {}", path);
  try {
    with_context(path, [&] { write_all(file.get(), bytes); });
    if (durability == Durability::kSynced) {
      check(::fsync(file.get()), "sync {}", path);
    }
    check(::renameat(directory, temporary.c_str(), directory, path.c_str()), "replace {}", path);
  } catch (const Error&) {
    ::unlinkat(directory, temporary.c_str(), 0);
    throw;
  }
  if (durability == Durability::kSynced) {
    check(::fsync(open_directory(directory, parent_path(path)).get()), "sync the directory of {}",
          path);
  }
}

void replace_under_lock(int directory, const std::string& name, std::string_view bytes, mode_t mode,
                        Durability durability) {
  remove_unfinished_replacement(directory);
  replace_through(directory, kReplacementName, name, bytes, mode, durability);
}

void remove_unfinished_replacement(int directory) {
  remove_tree(directory, kReplacementName);
}

}  // namespace runwax::sys
