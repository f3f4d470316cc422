#pragma once

#include <string>
#include <string_view>
#include <vector>

// git's settings on the host, and the few of them that a view gets. This runs in a cell.
namespace runwax::git {

struct Setting {
  bool is_local = false;  // from the repository, which the project's author may have written
  std::string key;
  std::string value;
};

using Settings = std::vector<Setting>;

// From the output of `git config --list --show-scope -z`.
Settings parse_settings(std::string_view listing);
// The one that holds, or null.
const Setting* find_setting(const Settings& settings, std::string_view key);

// The names of the filters for which there is a command.
std::vector<std::string> filter_names(const Settings& settings);

// As a config file has it.
std::string format_setting(std::string_view key, std::string_view value);
// A config file with only what describes the repository, and no URL's user or password. That of a
// subdirectory says nothing of remotes, branches and submodules. It begins with [extensions] if,
// and only if, the object ids are SHA-256.
std::string config_for_view(const Settings& settings, bool of_subdirectory);

}  // namespace runwax::git
