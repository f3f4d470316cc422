#pragma once

#include <unistd.h>

#include <cerrno>
#include <span>
#include <string>
#include <utility>

// Owned descriptors and pipes. For any process.
namespace runwax::sys {

// An owned descriptor. Functions that only borrow one take an int.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd() { reset(); }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }

  // Keeps errno, so that a failure can still be reported after its scope has unwound.
  void reset(int number = -1) {
    if (number_ >= 0) {
      const int saved = errno;
      ::close(number_);
      errno = saved;
    }
    number_ = number;
  }

 private:
  int number_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

Pipe make_pipe();
Fd duplicate(int fd);

// Makes `target` a copy of `fd` that survives exec.
void install_fd(int fd, int target);

// Closes every descriptor from `first` up that is not in `kept`. Objects that own one of them must
// never be destroyed afterwards: this is for a child that leaves by exec or _exit.
void close_all_except(int first, std::span<const int> kept);

// "/proc/self/fd/N", for the calls that take only a path. For use outside a container.
std::string fd_path(int fd);

}  // namespace runwax::sys
