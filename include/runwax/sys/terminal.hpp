#pragma once

#include <termios.h>

#include <optional>

#include "runwax/sys/fd.hpp"

// Pseudo-terminals and their settings. For any process.
namespace runwax::sys {

// Unlocks a new pseudo-terminal, and opens its other end without a path (CVE-2025-52565).
Fd open_terminal_peer(int master);
// Does nothing if `from` is no terminal.
void copy_window_size(int from, int to);
// Gives the settings that it replaced, or nothing if it is no terminal.
std::optional<termios> make_raw(int terminal);
// Whether this errno of a terminal, a pipe or a socket says that the other side has gone.
bool means_hangup(int code, int fd);

// In raw mode too, Ctrl-C then sends SIGINT. A terminal that has hung up stays as it is.
void let_keys_signal(int terminal);

}  // namespace runwax::sys
