#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

// The one exception type, and the ways to fail with it. For any process.
namespace runwax::sys {

// Every failure. The message says what was tried, on what, and why it failed.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, int code = 0)
      : std::runtime_error(message), code_(code) {}

  // The errno behind the failure, or 0.
  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
};

// In lower case, because engines match words such as "permission denied".
std::string describe_errno(int code);

[[noreturn]] void throw_error(int code, fmt::string_view format, fmt::format_args arguments);

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw_error(0, format, fmt::make_format_args(arguments...));
}

// Fails with the message, a colon and the description of `code`.
template <typename... Args>
[[noreturn]] void fail_with(int code, fmt::format_string<const Args&...> format,
                            const Args&... arguments) {
  throw_error(code, format, fmt::make_format_args(arguments...));
}

// Passes a system call's result on, or fails with errno.
template <typename Result, typename... Args>
Result check(Result result, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (result < 0) [[unlikely]] {
    throw_error(errno, format, fmt::make_format_args(arguments...));
  }
  return result;
}

// Repeats a system call that a signal interrupted.
template <typename Call>
auto retry(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) {
    result = call();
  }
  return result;
}

// Runs `action`, and puts "context: " before the message of its failure.
template <typename Action>
decltype(auto) with_context(std::string_view context, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", context, error.what()), error.code());
  }
}

}  // namespace runwax::sys
