#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/changes/encoding.hpp"
#include "runwax/digest/digest.hpp"
#include "runwax/views/tree.hpp"
#include "runwax/views/work.hpp"

// A change set is one patch in git's format, with full object ids and no renames.
namespace runwax::changes {

// A larger text travels as a binary file, which needs no memory.
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxTextLines = 1'000'000;

enum class Mode : uint32_t {
  kAbsent = 0,
  kFile = 0100644,
  kExecutable = 0100755,
  kSymlink = 0120000
};

Mode mode_of(views::Kind kind);
inline bool is_regular(Mode mode) {
  return mode == Mode::kFile || mode == Mode::kExecutable;
}

// Whether `git apply` takes the path: relative, plain, and no spelling of .git.
bool can_be_patched(std::string_view path, Mode mode);

struct Version {
  Mode mode = Mode::kAbsent;
  Content content;
};

void write_file_patch(std::string_view path, const Version& before, const Version& after,
                      const Sink& output, size_t id_size = kSha1IdSize);
// Nothing if it travels as a binary file.
std::optional<std::string> as_text(const Content& content);

// The lines of a section's hunks, each with its newline and behind its sign: a blank, + or -.
struct Excerpt {
  // Nothing for a target of several lines.
  static std::optional<Excerpt> of_link(const std::string& target);
  // Those with one of the signs, as the file has them.
  [[nodiscard]] std::string lines(std::string_view signs) const;

  std::string hunks;
};

// One section of a patch. A file that becomes a symlink has two: one deletes and one adds.
struct FileChange {
  [[nodiscard]] std::string_view status() const;
  // The new content, if the excerpt shows all of it.
  [[nodiscard]] std::optional<std::string> whole_result() const;
  [[nodiscard]] bool is_ignore_file() const;

  std::string path;
  Mode old_mode = Mode::kAbsent;
  Mode new_mode = Mode::kAbsent;
  std::string old_id;
  std::string new_id;
  bool binary = false;
  uint64_t added_lines = 0;
  uint64_t removed_lines = 0;
  // From `summarize`, for a symlink or a .gitignore. Missing if it is binary or too long.
  std::optional<Excerpt> excerpt;
};

// The lines of a file or a pipe, hashed as they are read.
class PatchLines {
 public:
  explicit PatchLines(int fd, views::Progress* progress = nullptr) : fd_(fd), progress_(progress) {}

  // With its newline. Empty at the end. Valid until the next call.
  std::string_view peek();
  std::string_view take();
  // Reads on to the end.
  digest::Digest digest();

 private:
  bool fill();

  int fd_;
  views::Progress* progress_;
  std::string buffer_;
  size_t start_ = 0;
  digest::Hasher hasher_;
};

// Reads what `write_file_patch` writes, and fails on anything else.
class PatchReader {
 public:
  explicit PatchReader(int fd);

  // After each, one of the two below must be called.
  std::optional<FileChange> next();
  void count_lines(FileChange& change);
  void write_result(const FileChange& change, const Content& before, const Sink& output);

  // All sections that are left, counted.
  std::vector<FileChange> summarize(size_t max_sections = 2 * views::kMaxEntries);
  digest::Digest digest() { return lines_.digest(); }

 private:
  std::optional<std::string> take_after(std::string_view prefix);
  void apply_hunks(std::string_view before, const Sink& output);

  views::Progress progress_;
  PatchLines lines_;
  size_t excerpt_bytes_ = 0;  // of all sections so far
};

// Of a file, from its start.
std::vector<FileChange> summarize_stored(int patch);

}  // namespace runwax::changes
