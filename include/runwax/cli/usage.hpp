#pragma once

#include <string>
#include <vector>

// What a verb takes, as it declared it. --help, the manual pages and the completions all come from
// this, so a flag is written in one place. For `runwax` and `runwax-plan`.
namespace runwax::cli {

// A flag or an operand.
struct Parameter {
  std::string short_name;  // "-b", or empty
  std::string long_name;   // "--bundle"; empty for an operand
  std::string value;       // "DIR"; empty for a flag that takes none
  std::string help;
  bool required = false;
  bool repeats = false;
};

struct Example {
  std::string purpose;
  std::string commands;
};

struct VerbSummary {
  std::string name;
  std::string summary;
};

struct Usage {
  std::string command;  // "runwax receipt list"
  std::string summary;
  std::string description;
  std::string remainder;  // the words after the flags, if the verb parses them itself
  std::vector<VerbSummary> verbs;
  std::vector<Parameter> operands;
  std::vector<Parameter> flags;
  std::vector<Example> examples;
};

// man/pages.py reads this layout.
std::string format_help(const Usage& usage);

}  // namespace runwax::cli
