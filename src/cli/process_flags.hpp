#pragma once

#include "runwax/cli/verb.hpp"
#include "runwax/runtime/creation.hpp"
#include "runwax/runtime/foreground.hpp"

// What `create`, `run`, `restore` and `exec` share. For `runwax` and `runwax-plan`.
namespace runwax::cli {

struct ProcessFlags {
  std::string pid_file;
  std::string console_socket;
  std::string pidfd_socket;
  std::optional<int64_t> preserve_fds;

  void declare(Arguments& arguments);
  // Call before anything is opened: the descriptors to pass on are known by their numbers alone.
  [[nodiscard]] runtime::ProcessOptions options(bool foreground, int listen_fds) const;
};

void check_terminal(const runtime::ProcessOptions& options, bool terminal);

struct CreateFlags {
  ProcessFlags process;
  std::string id;
  std::string bundle = ".";
  bool no_pivot = false;
  bool no_new_keyring = false;
  bool no_subreaper = false;

  void declare(Arguments& arguments);
  // As `ProcessFlags::options`, before anything is opened.
  [[nodiscard]] runtime::CreateOptions options(const Globals& globals, bool foreground) const;
};

// Generously, so that a mistyped annotation is refused rather than run as a plain container.
bool mentions_plan(const json::Document& config);

// With `foreground`, that is set up for the new container.
runtime::Created create_container(const Globals& globals, const CreateFlags& flags,
                                  std::optional<runtime::Foreground>* foreground);

}  // namespace runwax::cli
