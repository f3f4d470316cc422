#include "virtualenv.hpp"

#include <map>

#include "real_path.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::layout {
namespace {

std::string key_of_line(std::string_view line) {
  return sys::lower_case(sys::trim(line.substr(0, line.find('='))));
}

std::string_view value_in_config(std::string_view config, std::string_view key) {
  for (const std::string_view line : sys::split(config, '\n')) {
    if (const size_t equals = line.find('='); equals != line.npos && key_of_line(line) == key) {
      return sys::trim(line.substr(equals + 1));
    }
  }
  return {};
}

// venv writes `version`, and virtualenv and uv `version_info`. Empty if neither is one.
std::string version_in_config(std::string_view config) {
  for (const std::string_view key : {"version", "version_info"}) {
    const auto parts = sys::split(value_in_config(config, key), '.');
    const auto major = parts.size() > 1 ? sys::parse_number<uint8_t>(parts[0]) : std::nullopt;
    if (const auto minor = major ? sys::parse_number<uint8_t>(parts[1]) : std::nullopt) {
      return fmt::format("{}.{}", major.value_or(0), *minor);
    }
  }
  return {};
}

// Empty unless it is a file that can be executed.
std::string real_program_in(const sys::Root& image, const std::string& path) {
  const sys::Fd file = path.starts_with('/') ? image.try_open(path, O_PATH) : sys::Fd();
  const mode_t mode = file ? sys::stat_fd(file.get()).st_mode : 0;
  return S_ISREG(mode) && (mode & S_IXUSR) != 0 ? path_in(image, file.get()) : "";
}

// The shims of pyenv and its like are scripts, beside which Python would find no library.
bool is_script(const sys::Root& image, const std::string& real) {
  return views::try_read_regular(image.fd(), real.substr(1), 2) == "#!";
}

}  // namespace

std::optional<Virtualenv> Virtualenv::read(int directory, const std::string& top,
                                           std::string config) {
  Virtualenv found;
  found.version_ = version_in_config(config);
  if (found.version_.empty()) {
    return std::nullopt;
  }
  const auto has_library = [&](const std::string& name) {
    return static_cast<bool>(
        views::try_open_beneath(directory, views::child_path(top, "lib/" + name), O_PATH));
  };
  found.config_ = std::move(config);
  found.kind_ = has_library("pypy" + found.version_) ? "pypy" : "python";
  found.variant_ = has_library(found.program() + "t") ? "t" : "";
  return found;
}

std::string Virtualenv::home() const {
  return std::string(value_in_config(config_, "home"));
}

std::vector<std::string> Virtualenv::interpreter_names() const {
  std::vector<std::string> names{"python", "python3", "python" + version_};
  if (kind_ != "python") {
    names.insert(names.end(), {kind_, kind_ + "3"});
  }
  if (!sys::contains(names, program())) {
    names.push_back(program());
  }
  return names;
}

std::string Virtualenv::find_in_image(const plan::AcceptedPlan& plan) const {
  std::string directories;
  for (const std::string& variable : plan.process().env) {
    directories = variable.starts_with("PATH=") ? variable.substr(5) : directories;
  }
  directories =
      fmt::format("{}:{}:/usr/local/bin:/usr/bin:/bin", home().substr(0, PATH_MAX), directories);
  const sys::Root image(sys::duplicate(plan.rootfs.get()));
  for (const std::string_view directory : sys::split(directories, ':')) {
    std::string real = real_program_in(image, sys::join_path(directory, program()));
    if (!real.empty() && sys::printable(real) == real && !is_script(image, real)) {
      return real;
    }
  }
  return {};
}

std::string Virtualenv::config_for(const std::string& interpreter) const {
  const std::string directory = sys::parent_path(interpreter);
  const std::map<std::string, std::string> values{
      {"home", directory},
      {"executable", interpreter},
      {"base-executable", interpreter},
      {"base-prefix", sys::parent_path(directory)},
      {"base-exec-prefix", sys::parent_path(directory)}};
  std::string config;
  for (const std::string_view line : sys::split(config_, '\n')) {
    const auto value = values.find(key_of_line(line));
    config += value == values.end() ? std::string(line) : value->first + " = " + value->second;
    config += '\n';
  }
  return config;
}

std::string Virtualenv::describe_lack() const {
  const std::string example =
      variant_.empty() ? fmt::format(", as with runwax agent --base {}:{}", kind_, version_) : "";
  return fmt::format("was made for {}, which the image lacks; use an image that has it{}",
                     program(), example);
}

std::string place_in_activate(std::string_view script) {
  for (std::string_view line : sys::split(script, '\n')) {
    line = sys::trim(line);
    line.remove_prefix(line.starts_with("export ") ? std::string_view("export ").size() : 0);
    if (constexpr std::string_view kStart = "VIRTUAL_ENV="; line.starts_with(kStart)) {
      line.remove_prefix(kStart.size());
      if (line.size() > 1 && (line[0] == '"' || line[0] == '\'') && line.back() == line[0]) {
        line = line.substr(1, line.size() - 2);
      }
      if (line.starts_with('/') && line.size() < PATH_MAX) {
        return sys::clean_path(line);
      }
    }
  }
  return {};
}

}  // namespace runwax::layout
