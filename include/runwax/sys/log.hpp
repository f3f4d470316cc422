#pragma once

#include <string>
#include <string_view>

// Messages go to stderr and to the file that --log names, each in one write. For any process.
namespace runwax::sys {

enum class LogFormat { kText, kJson };

struct LogOptions {
  std::string path;
  LogFormat format = LogFormat::kText;
  bool debug = false;
  bool plain_warnings = false;
};

void configure_log(LogOptions options);
// From now on, a warning that goes to stderr as text is for a person: `runwax: warning: ...`.
void use_plain_warnings();
void log_error(std::string_view message) noexcept;
// With a log file these go there alone, because engines read stderr as the verb's output.
void log_warning(std::string_view message) noexcept;
void log_debug(std::string_view message) noexcept;

}  // namespace runwax::sys
