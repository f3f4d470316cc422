#pragma once

#include <chrono>
#include <optional>
#include <string>

// Times as text, and deadlines as poll takes them. For any process.
namespace runwax::sys {

// RFC 3339 in UTC, with nanoseconds.
std::string format_time(std::chrono::system_clock::time_point time);

// The milliseconds that are left, as poll takes them: -1 without a deadline.
int poll_timeout(std::optional<std::chrono::steady_clock::time_point> deadline);

}  // namespace runwax::sys
