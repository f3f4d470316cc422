#include "mount_failure.hpp"

#include <sys/mount.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <vector>

#include "runwax/sys/error.hpp"
#include "runwax/sys/fd.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::init {
namespace {

// A comma in quotes parts no options, nor does one before a digit, as in mpol=bind:0,1.
std::vector<std::string> split_options(std::string_view data) {
  std::vector<std::string> options;
  for (const std::string_view piece : sys::split(data, ',')) {
    if (!options.empty() && (std::ranges::count(options.back(), '"') % 2 != 0 ||
                             std::isdigit(static_cast<unsigned char>(piece.front())) != 0)) {
      options.back().append(",").append(piece);
    } else {
      options.emplace_back(piece);
    }
  }
  return options;
}

// The newer calls take one option at a time. An old filesystem still judges them all at the end.
std::optional<std::string> first_refused_option(const std::string& type, std::string_view data) {
  const sys::Fd context(::fsopen(type.c_str(), FSOPEN_CLOEXEC));
  if (!context) {
    return std::nullopt;
  }
  for (const std::string& option : split_options(data)) {
    const size_t equals = option.find('=');
    const std::string key = option.substr(0, equals);
    std::string value = option.substr(equals + 1);
    std::erase(value, '"');
    const bool is_flag = equals == std::string::npos;
    // These calls refuse a longer value than mount(2) does, such as an overlay's many layers.
    constexpr size_t kLongestValue = 255;
    if ((is_flag || value.size() <= kLongestValue) &&
        ::fsconfig(context.get(), is_flag ? FSCONFIG_SET_FLAG : FSCONFIG_SET_STRING, key.c_str(),
                   is_flag ? nullptr : value.c_str(), 0) < 0) {
      return option;
    }
  }
  return std::nullopt;
}

// Only their names, since a value may be a password.
std::string option_names(std::string_view data) {
  std::vector<std::string> names = split_options(data);
  for (std::string& name : names) {
    name = sys::quoted(name.substr(0, name.find('=')));
  }
  return sys::join(names, ", ");
}

}  // namespace

void fail_to_mount(int code, std::string_view action, const std::string& type,
                   std::string_view data) {
  if (code != EINVAL || data.empty()) {
    sys::fail_with(code, "{}", action);
  }
  if (const auto option = first_refused_option(type, data)) {
    sys::fail_with(code, "{}: the kernel refuses the option {}{}", action, option_names(*option),
                   sys::contains(*option, '=') ? ", or its value" : "");
  }
  sys::fail_with(code, "{}, with the options {}", action, option_names(data));
}

}  // namespace runwax::init
