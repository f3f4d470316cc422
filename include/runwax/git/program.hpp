#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runwax/cell/cell.hpp"

// Calls of the git program, and the two kinds of cell in which they are made. A repository's config
// can make git run anything, so `Git` is for a helper that has entered one of them.
namespace runwax::git {

using Words = std::vector<std::string>;

// By the caller's PATH, with no symlink left. Nothing if git is not installed.
std::optional<std::string> find_git();

struct Git {
  // With no config but that of the repository.
  static Git isolated(const std::string& program, const std::string& git_directory);

  [[nodiscard]] Git with(const Words& variables) const;
  [[nodiscard]] Git with_settings(const Words& pairs) const;
  // Gives stdout, or fails with git's own words.
  std::string run(const Words& arguments,
                  std::string_view input = {}) const;  // NOLINT(*-nodiscard)
  // The first line of that.
  [[nodiscard]] std::string line(const Words& arguments, std::string_view input = {}) const;
  // Nothing if git fails.
  [[nodiscard]] std::optional<std::string> try_run(const Words& arguments,
                                                   std::string_view input = {}) const;
  // For output of any size.
  void run_into(const Words& arguments, std::string_view input,
                const std::function<void(std::string_view)>& sink) const;
  void run_between(const Words& arguments, int input, int output) const;
  // The id that `hash-object` with these options gives all of the file.
  [[nodiscard]] std::string hash_file(Words options, int file) const;
  // The caller must reap it.
  [[nodiscard]] pid_t start(const Words& arguments, int input, int output, int complaints) const;
  // The id of each name, or an empty string where there is no such object.
  [[nodiscard]] Words resolve(const Words& names) const;

  std::string program;
  std::string directory = "/";
  Words environment;
  Words settings;  // each KEY=VALUE
  // git is killed once it has done nothing for this long, as it does at a FIFO.
  std::optional<std::chrono::seconds> patience;
};

// Each followed by a newline, and behind `prefix`.
std::string as_lines(std::span<const std::string> words, std::string_view prefix = {});
// Each followed by a NUL.
std::string as_records(std::span<const std::string> words);
std::string read_memory_file(int file);
// The parts between separators.
Words words_of(std::string_view text, char separator = '\n');
bool is_object_id(std::string_view text);
// A directory of that name in the cell's $TMPDIR.
std::string make_temporary_directory(std::string_view name);
// What git needs to take a directory for a repository, with these directories as alternates.
void make_empty_repository(const std::string& path, bool sha256, const Words& alternates = {});

// Sees only git, the system's libraries, and what the caller adds.
cell::Cell narrow_cell(const std::string& program, const Words& private_directories);

// Makes the cell's user the one whose files these are, as far as the caller can.
void act_as_owner(cell::Cell& cell, int directory);

// A repository on the host, as its owner would use it there.
struct HostRepository {
  // Sees the host read-only, but for runwax's own directories.
  [[nodiscard]] cell::Cell cell(const Words& private_directories) const;
  // Call this in that cell.
  [[nodiscard]] Git git() const;

  std::string program;
  std::string top;  // of the worktree
  std::string own_directory;
  std::string common_directory;
  Words owners_variables;  // that lead git to the owner's config
};

HostRepository host_repository(const std::string& program, int top, int own, int common);

}  // namespace runwax::git
