#include "runwax/supervisor/streams.hpp"

#include <termios.h>

#include "runwax/runtime/foreground.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/terminal.hpp"

namespace runwax::supervisor {
namespace {

using Input = policy::Stdin::Kind;

// After the step that gives all three streams to a terminal.
launch::Call replace_input(int pipe) {
  return {[pipe](const launch::Descriptors& /*unused*/) {
    // The container's own, through a mount that keeps its mode from being changed.
    const sys::Fd null = pipe < 0 ? sys::open_file(AT_FDCWD, "/dev/null", O_RDONLY) : sys::Fd();
    sys::install_fd(pipe < 0 ? null.get() : pipe, STDIN_FILENO);
  }};
}

}  // namespace

std::vector<sys::Fd*> Streams::ends() {
  return {engine.data(), &engine[1],   &engine[2], workload.data(),
          &workload[1],  &workload[2], &terminal};
}

std::vector<int> Streams::descriptors() {
  std::vector<int> numbers;
  for (const sys::Fd* end : ends()) {
    numbers.push_back(end->get());
  }
  return numbers;
}

StreamWiring::StreamWiring(const runtime::ProcessOptions& options, bool terminal, Input input,
                           runtime::Additions& additions)
    : terminal_(terminal), foreground_(options.foreground), input_(input) {
  std::array<int, 3> stdio{};
  for (size_t stream = 0; stream < stdio.size(); ++stream) {
    sys::Pipe pipe = sys::make_pipe();
    const bool is_input = stream == STDIN_FILENO;
    process_ends_.at(stream) = std::move(is_input ? pipe.read : pipe.write);
    stdio.at(stream) = process_ends_.at(stream).get();
    if (is_input || !terminal) {
      streams_.workload.at(stream) = std::move(is_input ? pipe.write : pipe.read);
    }
    if (!terminal && (!is_input || input == Input::kInherit)) {
      streams_.engine.at(stream) = sys::duplicate(options.stdio.at(stream));
    }
  }
  // After 2>&1, two pipes would change the order of the lines.
  if (!terminal && sys::same_file(sys::stat_fd(options.stdio[STDOUT_FILENO]),
                                  sys::stat_fd(options.stdio[STDERR_FILENO]))) {
    process_ends_[STDERR_FILENO] = sys::duplicate(stdio[STDOUT_FILENO]);
    stdio[STDERR_FILENO] = process_ends_[STDERR_FILENO].get();
    streams_.workload[STDERR_FILENO].reset();
    streams_.engine[STDERR_FILENO].reset();
  }
  additions.stdio = stdio;
  if (terminal) {
    open_engine_terminal(input == Input::kInherit);
  }
  additions.descriptors.push_back(engine_errors());  // for the guard; a terminal is this too
  if (input == Input::kNull) {
    additions.confinement.add("stdin", replace_input(-1));
  } else if (terminal && input != Input::kInherit) {
    additions.confinement_descriptors.push_back(stdio[STDIN_FILENO]);
    additions.confinement.add("stdin", replace_input(stdio[STDIN_FILENO]));
  }
}

// From the host's devpts: in the container's, the workload could write to it unmetered.
void StreamWiring::open_engine_terminal(bool relays_input) {
  engine_master_ = sys::open_file(AT_FDCWD, "/dev/ptmx", O_RDWR | O_NOCTTY);
  sys::Fd peer = sys::open_terminal_peer(engine_master_.get());
  sys::make_raw(peer.get());
  if (relays_input) {
    streams_.engine[STDIN_FILENO] = sys::duplicate(peer.get());
  } else {
    sys::let_keys_signal(peer.get());  // Ctrl-C still reaches the workload, through the guard
  }
  streams_.engine[STDOUT_FILENO] = std::move(peer);
}

StreamWiring::Connected StreamWiring::connect(runtime::PendingProcess& process) {
  messages::StreamIds identities;
  for (size_t stream = 0; stream < identities.size(); ++stream) {
    identities.at(stream) = messages::file_id(process_ends_.at(stream).get());
  }
  if (terminal_) {
    sys::Fd master = std::exchange(process.terminal(), std::move(engine_master_));
    sys::copy_window_size(master.get(), engine_terminal());
    if (foreground_) {
      runtime::Foreground::prepare_terminal(master.get());
    }
    streams_.terminal = sys::open_terminal_peer(master.get());
    identities[STDOUT_FILENO] = identities[STDERR_FILENO] =
        messages::file_id(streams_.terminal.get());
    if (input_ == Input::kInherit) {
      identities[STDIN_FILENO] = identities[STDOUT_FILENO];
      streams_.workload[STDIN_FILENO] = sys::duplicate(master.get());
    }
    streams_.workload[STDOUT_FILENO] = std::move(master);
  }
  if (input_ == Input::kNull) {
    identities[STDIN_FILENO].reset();
  }
  return {std::move(streams_), identities};
}

}  // namespace runwax::supervisor
