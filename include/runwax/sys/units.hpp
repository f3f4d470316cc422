#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

// Sizes, durations and times as people type them. A failure names the text and the right form. For
// any process.
namespace runwax::sys {

using Duration = std::chrono::milliseconds;
using Time = std::chrono::system_clock::time_point;

// `512MiB`, `2G`, `1.5 GB`, or bytes. K, M, G, T and KiB... are powers of 1024; KB... of 1000.
uint64_t parse_size(std::string_view text);
// `90s`, `10m`, `1h30m`, `7d`, or seconds.
Duration parse_duration(std::string_view text);
uint64_t parse_count(std::string_view text);
// RFC 3339.
Time parse_time(std::string_view text);

// Exact, so that parsing the result gives the value again.
std::string format_size(uint64_t bytes);
std::string format_duration(Duration duration);

}  // namespace runwax::sys
