#include "runwax/agent/keys.hpp"

#include <termios.h>

#include <cstdlib>

#include "runwax/agent/attend.hpp"
#include "runwax/policy/secrets.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/waiting.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::agent {
namespace {

constexpr std::chrono::seconds kWaitForPipe{2};
constexpr std::chrono::milliseconds kWaitForRestOfPaste{100};

// A mistyped key would show only as a refusal of the server's, minutes and an image later.
std::string checked_value(std::string_view text, std::string_view source) {
  const std::string_view value = sys::trim(sys::without_byte_order_mark(text));
  const auto refuse = [&](std::string_view fault) {
    sys::fail("the key from {} {}; nothing was stored. Give the key alone", source, fault);
  };
  if (const std::string fault = policy::find_fault_of_key(value); !fault.empty()) {
    refuse(fault);
  }
  const size_t equals = value.find('=');
  if (equals != std::string_view::npos && value.find_first_not_of('=', equals) < value.size()) {
    refuse("looks like NAME=VALUE");
  }
  if (value.find_first_of(" \"'") != std::string_view::npos) {
    refuse("has a space or a quote");
  }
  return std::string(value);
}

// The one with the longest prefix that fits. Null if none does.
const policy::Login* login_by_prefix(const policy::Preset& preset, std::string_view value) {
  const policy::Login* best = nullptr;
  size_t longest = 0;
  for (const policy::Login& login : preset.logins) {
    for (const std::string& prefix : login.prefixes) {
      if (value.starts_with(prefix) && prefix.size() > longest) {
        best = &login;
        longest = prefix.size();
      }
    }
  }
  return best;
}

const policy::Provider* provider_of(const policy::Login& login) {
  const auto* const found =
      std::ranges::find(policy::kProviders, login.for_.empty() ? "" : login.for_.front().host,
                        &policy::Provider::host);
  return found == policy::kProviders.end() ? nullptr : found;
}

// The first request would hand the key to a provider that did not issue it. Many issue keys
// that start with "sk-", so such a one passes in the provider's own variable.
void require_own_issuer(const Key& key, bool is_from_variable) {
  const policy::Provider* provider = provider_of(*key.login);
  const std::string_view prefix = policy::known_prefix(key.value);
  if (provider != nullptr && !prefix.empty() &&
      (prefix != "sk-" || (!is_from_variable && provider->api != policy::Api::kOpenAi)) &&
      !sys::contains(sys::split(provider->key_prefixes, ' '), prefix)) {
    sys::fail("the key from {} starts with {}, so it is no key for {}; nothing was stored",
              key.source, prefix, provider->host);
  }
}

// `named` is the login whose variable held it, which settles the provider.
std::optional<Key> key_of(const policy::Preset& preset, std::string_view text, std::string source,
                          const policy::Login* named = nullptr) {
  if (sys::trim(text).empty()) {
    return std::nullopt;
  }
  std::string value = checked_value(text, source);
  const policy::Login* login = login_by_prefix(preset, value);
  if (named != nullptr && (login == nullptr || provider_of(*login) != provider_of(*named))) {
    login = named;
  }
  Key key{login != nullptr ? login : &preset.logins.front(), std::move(value), std::move(source)};
  require_own_issuer(key, named != nullptr);
  return key;
}

std::string_view value_of(const std::string& variable) {
  const char* value = std::getenv(variable.c_str());
  return value != nullptr ? value : "";
}

struct Variable {
  std::string name;
  const policy::Login* login = nullptr;
};

std::optional<Variable> find_variable(const policy::Preset& preset) {
  for (const policy::Login& login : preset.logins) {
    if (!sys::trim(value_of(login.variable)).empty()) {
      return Variable{login.variable, &login};
    }
  }
  // Those of the provider's other clients.
  for (const policy::Login& login : preset.logins) {
    const policy::Provider* provider = provider_of(login);
    for (const std::string& name : sys::words(provider != nullptr ? provider->variables : "")) {
      if (login_by_prefix(preset, value_of(name)) == &login) {
        return Variable{name, &login};
      }
    }
  }
  return std::nullopt;
}

// Beside a gateway's address, the variable holds the gateway's key, which the provider must not
// get.
void require_no_gateway(const policy::Preset& preset, const Variable& variable) {
  const policy::Provider* provider = provider_of(*variable.login);
  if (provider == nullptr) {
    return;
  }
  for (const std::string& address : sys::words(provider->address_variables)) {
    if (!value_of(address).empty() && value_of(address).find(provider->host) == std::string::npos) {
      sys::fail(
          "${} is set, so ${} may be a gateway's key, and {} would send it to {}; give `runwax "
          "login {}` a key of that provider's on stdin, or copy the preset for your gateway",
          address, variable.name, preset.name, provider->host, preset.name);
    }
  }
}

// As in `pass show KEY | runwax login`, and unlike a pipe that a whole script has as its stdin.
bool has_own_pipe() {
  const struct stat own = sys::stat_fd(STDIN_FILENO);
  struct stat parents{};
  return S_ISFIFO(own.st_mode) &&
         (::stat(fmt::format("/proc/{}/fd/0", ::getppid()).c_str(), &parents) != 0 ||
          !sys::same_file(own, parents));
}

// A terminal that shows nothing of what is typed, until this is destroyed.
class Unechoed {
 public:
  Unechoed() {
    sys::check(::tcgetattr(STDIN_FILENO, &before_), "read the terminal's settings");
    termios quiet = before_;
    quiet.c_lflag = (quiet.c_lflag | ICANON | ECHONL) & ~tcflag_t{ECHO};
    sys::check(::tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet), "hide what is typed");
  }
  Unechoed(const Unechoed&) = delete;
  Unechoed& operator=(const Unechoed&) = delete;
  // What is left of a pasted key must not reach the shell.
  ~Unechoed() { ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &before_); }

  // Whether a paste went on after its first line, even without a second line end.
  [[nodiscard]] static bool has_more() {
    termios settings{};
    ::tcgetattr(STDIN_FILENO, &settings);
    settings.c_lflag &= ~tcflag_t{ICANON};
    ::tcsetattr(STDIN_FILENO, TCSANOW, &settings);
    return sys::first_readable({STDIN_FILENO}, sys::Clock::now() + kWaitForRestOfPaste) >= 0;
  }

 private:
  termios before_{};
};

std::string read_once() {
  std::string text(PIPE_BUF, '\0');
  text.resize(static_cast<size_t>(
      sys::check(::read(STDIN_FILENO, text.data(), text.size()), "read from the terminal")));
  return text;
}

}  // namespace

std::optional<Key> key_in_variables(const policy::Preset& preset) {
  const auto found = find_variable(preset);
  if (!found) {
    return std::nullopt;
  }
  require_no_gateway(preset, *found);
  return key_of(preset, value_of(found->name), "$" + found->name, found->login);
}

std::optional<Key> key_in_stdin(const policy::Preset& preset) {
  const bool must_wait = !find_variable(preset) || has_own_pipe();
  if (::isatty(STDIN_FILENO) != 0 ||
      (!must_wait && sys::first_readable({STDIN_FILENO}, sys::Clock::now() + kWaitForPipe) < 0)) {
    return std::nullopt;
  }
  const std::string text = sys::with_context("read the key from stdin", [] {
    return sys::read_all(STDIN_FILENO, policy::kMaxSecretBytes);
  });
  return key_of(preset, text, "stdin");
}

std::optional<Key> key_from_prompt(const policy::Preset& preset) {
  if (::isatty(STDIN_FILENO) == 0 || ::isatty(STDERR_FILENO) == 0) {
    return std::nullopt;
  }
  const EndingSignals signals;
  const Unechoed terminal;
  sys::write_all(STDERR_FILENO,
                 fmt::format("{} needs a key. {}\nPaste it here (it will not show): ", preset.name,
                             sys::printable(preset.key_help)));
  if (sys::first_readable({signals.fd(), STDIN_FILENO}) != STDIN_FILENO) {
    sys::write_all(STDERR_FILENO, "\n");
    return std::nullopt;  // and the signal takes its course
  }
  std::string text = read_once();
  if (!text.empty() && Unechoed::has_more()) {
    text += read_once();
  }
  return key_of(preset, text, "the prompt");
}

void fail_for_lack_of_key(const policy::Preset& preset) {
  sys::fail("{0} has no key; set {1}, or run `runwax login {0}` and give it one. {2}", preset.name,
            preset.logins.front().variable, preset.key_help);
}

std::string store_key(const site::PrivateDirectory& config, const policy::Preset& preset,
                      const Key& key) {
  const std::string path = preset.key_file(config.path(), *key.login);
  const site::PrivateDirectory logins = config.locked_subdirectory(policy::kLoginsDirectory);
  sys::replace_under_lock(logins.fd(), std::string(sys::base_name(path)), key.value + "\n", 0600,
                          sys::Durability::kSynced);
  for (const policy::Login& other : preset.logins) {
    if (&other != key.login) {
      sys::remove_tree(AT_FDCWD, preset.key_file(config.path(), other));
    }
  }
  return path;
}

std::string describe_stored(const Key& key, const std::string& file) {
  return fmt::format("stored the key from {}, for {}, in {}", key.source,
                     key.login->for_.at(0).host, file);
}

}  // namespace runwax::agent
