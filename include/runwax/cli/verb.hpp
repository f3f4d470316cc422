#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/cli/arguments.hpp"
#include "runwax/json/value.hpp"

// What every verb is given, and how it prints. For `runwax` and `runwax-plan`.
namespace runwax::cli {

struct PlanSupport;

// The flags before the verb.
struct Globals {
  std::string state_root;        // absolute
  std::string given_config_dir;  // absolute; empty without --config
  std::string criu;              // empty without --criu
  bool systemd_cgroup = false;
  bool no_cgroup = false;
  std::optional<bool> rootless;           // nothing: auto
  std::vector<std::string> command_line;  // the whole call, with argv[0]
  const PlanSupport* plan_support = nullptr;

  [[nodiscard]] std::string config_dir() const;
};

// Declares its flags, calls `arguments.parse()`, and only then does its work. Returns the exit
// code.
using VerbFunction = int (*)(const Globals& globals, Arguments& arguments);

struct Verb {
  std::string_view name;     // one word, or two as in "receipt list"
  std::string_view summary;  // empty: --help does not list it
  VerbFunction run;
  int failure_code = 1;
  int usage_code = 1;
  bool for_engines = true;  // one of runc's, whose warnings have runc's form
};

// Writes to stdout.
void print(std::string_view text);
// The report of one of runwax's own verbs. Its text goes through `sys::printable`, since a name or
// a path may hold bytes that JSON cannot.
void print_json(const json::Value& report);
// One line on stderr, beside output that a program may read.
void print_note(std::string_view text);
// Left-aligned columns; the first row is the heading. Cells go through `sys::printable`.
void print_table(std::span<const std::vector<std::string>> rows);

}  // namespace runwax::cli
