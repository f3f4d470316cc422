#include "runwax/git/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "runwax/sys/text.hpp"

namespace runwax::git {
namespace {

constexpr size_t kMaxSettingBytes = 2048;

struct KeptSection {
  std::string_view name;
  std::string_view keys;
  bool describes_whole_repository = false;
};

// Tokens hide in headers, helpers, proxies, aliases and rewritten URLs: hence a list of what stays.
constexpr std::array<KeptSection, 11> kKeptSections{{
    {"core", "filemode ignorecase symlinks autocrlf eol safecrlf quotepath abbrev whitespace"},
    {"user", "name email"},
    {"status", "showuntrackedfiles"},
    {"push", "default autosetupremote"},
    {"pull", "rebase ff"},
    {"rebase", "autostash autosquash"},
    {"init", "defaultbranch"},
    {"core", "sparsecheckout sparsecheckoutcone hookspath", true},
    {"remote", "url pushurl fetch push promisor partialclonefilter tagopt", true},
    {"branch", "remote pushremote merge rebase", true},
    {"submodule", "url active branch ignore", true},
}};

// Takes the user, the password and the query out of each URL. The user of an ssh URL is no secret.
std::string without_credentials(std::string line) {
  for (size_t at = line.find("://"); at != std::string::npos; at = line.find("://", at + 1)) {
    const size_t start = at + 3;
    const bool is_ssh = std::string_view(line).substr(0, at).ends_with("ssh");
    const size_t sign = line.rfind('@');
    if (sign != std::string::npos && sign >= start &&
        (sign < line.find('/', start) ? !is_ssh || line.find(':', start) < sign
                                      : line.find(':', start) < line.find('/', start))) {
      line.erase(start, sign + 1 - start);
    }
    if (const size_t query = line.find('?', start); query != std::string::npos) {
      line.erase(query);
    }
  }
  return line;
}

std::string in_quotes(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    quoted.append(letter == '"' || letter == '\\' ? "\\" : "").push_back(letter);
  }
  return quoted + '"';
}

bool is_kept(const Setting& setting, bool of_subdirectory) {
  const std::string_view key = setting.key;
  const bool names_host_path = key == "core.hookspath" && setting.value.find_first_of("/~") == 0;
  if (names_host_path || key.size() + setting.value.size() > kMaxSettingBytes ||
      setting.value.find('\n') != std::string::npos) {
    return false;
  }
  return std::ranges::any_of(kKeptSections, [&](const KeptSection& section) {
    return key.substr(0, key.find('.')) == section.name &&
           sys::contains(sys::split(section.keys, ' '), key.substr(key.rfind('.') + 1)) &&
           (!section.describes_whole_repository || (setting.is_local && !of_subdirectory));
  });
}

}  // namespace

Settings parse_settings(std::string_view listing) {
  const std::vector<std::string_view> fields = sys::split(listing, '\0');
  Settings settings;
  for (size_t at = 0; at + 1 < fields.size(); at += 2) {
    const std::string_view pair = fields[at + 1];
    const size_t end = pair.find('\n');
    if (fields[at] != "command") {
      settings.push_back({fields[at] == "local" || fields[at] == "worktree",
                          std::string(pair.substr(0, end)),
                          std::string(end == std::string::npos ? "true" : pair.substr(end + 1))});
    }
  }
  return settings;
}

const Setting* find_setting(const Settings& settings, std::string_view key) {
  const auto found = std::ranges::find(settings.rbegin(), settings.rend(), key, &Setting::key);
  return found == settings.rend() ? nullptr : &*found;
}

std::vector<std::string> filter_names(const Settings& settings) {
  constexpr std::string_view kSection = "filter.";
  std::vector<std::string> names;
  for (const auto& [is_local, key, value] : settings) {
    if (key.starts_with(kSection) && !key.ends_with(".required") && !value.empty()) {
      names.push_back(key.substr(kSection.size(), key.rfind('.') - kSection.size()));
    }
  }
  return names;
}

std::string format_setting(std::string_view key, std::string_view value) {
  const size_t first = key.find('.');
  const size_t last = key.rfind('.');
  return fmt::format("[{}{}]\n\t{} = {}\n", key.substr(0, first),
                     first == last ? "" : " " + in_quotes(key.substr(first + 1, last - first - 1)),
                     key.substr(last + 1), in_quotes(value));
}

std::string config_for_view(const Settings& settings, bool of_subdirectory) {
  const Setting* const format = find_setting(settings, "extensions.objectformat");
  std::string config =
      format != nullptr && format->value == "sha256" ? format_setting(format->key, "sha256") : "";
  for (const Setting& setting : settings) {
    if (is_kept(setting, of_subdirectory)) {
      const size_t last = setting.key.rfind('.');
      config += format_setting(
          without_credentials(setting.key.substr(0, last)) + setting.key.substr(last),
          without_credentials(setting.value));
    }
  }
  return config;
}

}  // namespace runwax::git
