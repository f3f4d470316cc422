#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/sys/fd.hpp"

// Files named by a directory descriptor (or AT_FDCWD) and a path. Descriptors are close-on-exec.
// For any process.
namespace runwax::sys {

inline constexpr size_t kDefaultReadLimit = size_t{16} << 20;

// Empty on failure, with errno set.
Fd try_open(int directory, const std::string& path, int flags, mode_t mode = 0);
Fd open_file(int directory, const std::string& path, int flags, mode_t mode = 0);
// Empty if the path does not exist. Any other failure is an error, and says nothing of the path.
Fd open_if_present(int directory, const std::string& path, int flags);
Fd open_directory(int directory, const std::string& path);

struct stat stat_fd(int fd);
// Does not follow a last symlink. Nothing if the path does not exist.
std::optional<struct stat> try_stat(int directory, const std::string& path);
// The same, but follows it.
std::optional<struct stat> try_stat_target(const std::string& path);
bool same_file(const struct stat& one, const struct stat& other);
long filesystem_type(int fd);
// Waits for flock's LOCK_SH or LOCK_EX. `name` is for the message of a failure.
void lock_file(int fd, int operation, std::string_view name);

// As read, but it waits even if the descriptor does not block. So do `read_stdin` and `write_all`.
ssize_t read_waiting(int fd, char* buffer, size_t size);
std::string read_all(int fd, size_t limit = kDefaultReadLimit);
std::string read_stdin();
std::string read_file(int directory, const std::string& path, size_t limit = kDefaultReadLimit);
// Nothing if the file does not exist.
std::optional<std::string> try_read_file(int directory, const std::string& path,
                                         size_t limit = kDefaultReadLimit);
std::string read_link(int directory, const std::string& path);
// Where the descriptor's file lies now, as the kernel names it.
std::string path_of(int fd);
// For libc's readers of tables, which take a FILE. It borrows the text.
using Stream = std::unique_ptr<FILE, int (*)(FILE*)>;
Stream open_text(std::string& text);

void write_all(int fd, std::string_view bytes);
// One write to a file that exists, as the kernel's control files want it.
void write_control(int directory, const std::string& path, std::string_view value);
// Fails if the file exists.
void create_file(int directory, const std::string& path, std::string_view bytes, mode_t mode);

enum class Durability { kCached, kSynced };
// Readers see the old content or the new, never a part.
void replace_file(int directory, const std::string& path, std::string_view bytes, mode_t mode,
                  Durability durability = Durability::kCached);

// Names in no particular order, without "." and "..".
std::vector<std::string> list_directory(int directory);
// With its parents. False if it was there already.
bool make_directories(const std::string& path, mode_t mode);
// Follows no symlink. A path that does not exist is no failure.
void remove_tree(int directory, const std::string& path);

}  // namespace runwax::sys
