#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "runwax/digest/digest.hpp"
#include "runwax/git/program.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/fd.hpp"

// A repository's commits and trees, byte for byte. git only fetches each object, which is held
// against its id here, so no setting, graft or replacement changes what is seen. This runs in a
// cell.
namespace runwax::git {

struct Commit {
  // Empty if it has none.
  [[nodiscard]] std::string first_parent() const { return parents.empty() ? "" : parents[0]; }

  std::string id;
  std::string tree;
  Words parents;
  int64_t time = 0;  // the committer's word
  std::string subject;
  Words runs;  // that its message names
};

// Both are empty where there is nothing.
struct TreeEntry {
  [[nodiscard]] bool is_regular() const { return mode == "100644" || mode == "100755"; }
  [[nodiscard]] bool is_directory() const { return mode == "40000"; }
  bool operator==(const TreeEntry&) const = default;

  std::string mode;
  std::string id;
};

struct PathChange {
  TreeEntry before;
  TreeEntry after;
  std::string path;  // empty if only its key is known
};

// All that differs between two trees, by `key_of` each path. An empty directory counts as a file.
using Change = std::map<std::string, PathChange>;

class TooManyPaths : public sys::Error {
 public:
  using Error::Error;
};

std::string key_of(std::string_view path);
// A line for each path, which holds neither its name nor its content.
Words format_change(const Change& change);
// Adds such lines to a change, as a later commit does.
void extend_change(Change& change, const Words& lines);

// One git process serves all reads.
class Objects {
 public:
  using Sink = std::function<void(std::string_view)>;
  using Tree = std::map<std::string, TreeEntry>;

  explicit Objects(const Git& git);
  Objects(const Objects&) = delete;
  Objects& operator=(const Objects&) = delete;
  ~Objects();

  // Lets git fetch an object while the caller does other work. For a few dozen at a time.
  void ask_ahead(const std::string& name);

  // Each takes any name that git knows. These two give nothing if there is no such object.
  std::optional<std::string> try_read(const std::string& name, std::string_view type);
  std::shared_ptr<const Commit> try_commit(const std::string& id);

  std::string read(const std::string& name, std::string_view type);
  // Of a blob of any size.
  digest::Digest digest_of(const std::string& id);
  std::shared_ptr<const Commit> commit(const std::string& id);
  TreeEntry entry_at(const std::string& commit, std::string_view path);
  static Tree parse_tree(std::string_view bytes, size_t id_size);

  // Between two commits. `from` may be empty, for none.
  Change change(const std::string& from, const std::string& to);
  // Against its first parent.
  Change change(const Commit& commit);

 private:
  struct Comparison;
  struct Header {
    std::string id;
    uint64_t size = 0;
  };

  bool stream(const std::string& name, std::string_view type, const Sink& sink);
  void receive();
  std::optional<Header> read_header();
  void read_body(uint64_t size, const Sink& sink);
  void put_next_aside();
  std::shared_ptr<const std::string> tree(const TreeEntry& entry);
  void compare(const std::string& path, const TreeEntry& before, const TreeEntry& after,
               Comparison& all);

  // Our copy of its read end stays open, so a git that has died raises no SIGPIPE.
  sys::Pipe requests_ = sys::make_pipe();
  sys::Fd replies_;
  sys::Fd complaints_;
  pid_t process_ = -1;
  std::string buffer_;
  std::string_view unread_;
  std::deque<std::string> asked_;                                 // git answers in this order
  std::map<std::string, std::pair<Header, std::string>> aside_;   // small ones that came early
  std::map<std::string, std::shared_ptr<const Commit>> commits_;  // the last few of each
  std::map<std::string, std::shared_ptr<const std::string>> trees_;
  size_t tree_bytes_ = 0;
};

}  // namespace runwax::git
