#pragma once

#include <string>
#include <string_view>

// Paths as text. Only `absolute_path` and `real_path` ask the kernel. For any process.
namespace runwax::sys {

// Without empty parts, "." and a trailing slash, and with ".." resolved as text.
std::string clean_path(std::string_view path);
std::string join_path(std::string_view directory, std::string_view name);
// `path` if it is absolute, otherwise beneath `base`.
std::string resolve_path(std::string_view base, std::string_view path);
std::string parent_path(std::string_view path);
std::string_view base_name(std::string_view path);
// Whether `path` is `directory` or lies beneath it. Both must be clean.
bool path_within(std::string_view path, std::string_view directory);

std::string absolute_path(std::string_view path);
std::string real_path(const std::string& path);

}  // namespace runwax::sys
