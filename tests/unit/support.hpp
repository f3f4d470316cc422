#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <ostream>
#include <string>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::test {

// A directory of the test's own, with mode 0700.
class TemporaryDirectory {
 public:
  TemporaryDirectory() { REQUIRE(::mkdtemp(path_.data()) != nullptr); }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { sys::remove_tree(AT_FDCWD, path_); }

  [[nodiscard]] const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return sys::join_path(path_, name); }

  void write(std::string_view name, std::string_view bytes, mode_t mode = 0600) const {
    sys::make_directories(sys::parent_path(*this / name), 0700);
    sys::replace_file(AT_FDCWD, *this / name, bytes, mode);
  }

 private:
  std::string path_ = "/tmp/runwax-unit-XXXXXX";
};

// The message with which `action` fails.
template <typename Action>
std::string failure_of(const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const sys::Error& error) {
    return error.what();
  }
  return "(no failure)";
}

}  // namespace runwax::test

#define CHECK_FAILS(action, words)                                 \
  do {                                                             \
    const std::string message = test::failure_of([&] { action; }); \
    CHECK_MESSAGE(message.find(words) != message.npos, message);   \
  } while (false)
