#include "runwax/git/objects.hpp"

#include <algorithm>

#include "runwax/git/names.hpp"
#include "runwax/git/trailer.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {
namespace {

constexpr std::chrono::minutes kTimeForObject{2};
constexpr size_t kMaxObjectBytes = size_t{64} << 20;
constexpr size_t kPieceBytes = size_t{64} << 10;
constexpr size_t kMaxSubjectBytes = 100;
constexpr size_t kMostPutAside = 64;
constexpr size_t kMostCommitsKept = 1024;
constexpr size_t kMostTreeBytesKept = size_t{256} << 10;
// A few small trees that name each other can stand for billions of paths.
constexpr size_t kMostPathsCompared = 250'000;
constexpr std::string_view kTreeMode = "40000";
constexpr std::string_view kNothing = "-";

std::string id_in_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  hex.reserve(2 * bytes.size());
  for (const char byte : bytes) {
    hex += kDigits[static_cast<unsigned char>(byte) >> 4];
    hex += kDigits[byte & 0xf];
  }
  return hex;
}

// An entry of a tree, with its id in binary.
struct RawEntry {
  // A tree sorts a directory as if a slash followed its name.
  [[nodiscard]] std::string sorted_as() const {
    return std::string(name).append(mode.size() <= 6 && mode.ends_with(kTreeMode) ? "/" : "");
  }
  [[nodiscard]] TreeEntry entry() const { return {std::string(mode), id_in_hex(id)}; }

  std::string_view mode;
  std::string_view name;
  std::string_view id;
};

// By name. Only one tree has any such list, so two that differ always show a difference.
std::vector<RawEntry> split_tree(std::string_view bytes, size_t id_size) {
  std::vector<RawEntry> entries;
  std::string last;
  while (!bytes.empty()) {
    const size_t blank = bytes.find_first_not_of("01234567");
    const size_t end = bytes.find('\0');
    if (end == std::string_view::npos || bytes.size() <= end + id_size / 2 || blank == 0 ||
        bytes[blank] != ' ') {
      sys::fail("a tree is malformed");
    }
    const RawEntry entry{bytes.substr(0, blank), bytes.substr(blank + 1, end - blank - 1),
                         bytes.substr(end + 1, id_size / 2)};
    std::string place = entry.sorted_as();
    if (place <= last || entry.name.empty() || entry.name.find('/') != std::string_view::npos) {
      sys::fail("a tree is malformed at {}", sys::quoted(entry.name));
    }
    last = std::move(place);
    entries.push_back(entry);
    bytes.remove_prefix(end + 1 + id_size / 2);
  }
  if (!std::ranges::is_sorted(entries, {}, &RawEntry::name)) {
    std::ranges::sort(entries, {}, &RawEntry::name);
  }
  if (const auto twice = std::ranges::adjacent_find(entries, {}, &RawEntry::name);
      twice != entries.end()) {
    sys::fail("a tree has {} twice", sys::quoted(twice->name));
  }
  return entries;
}

// Takes the line off `text` if that begins with the field. This must read just what git does, or a
// commit could be judged by other parents than it is merged by: git takes capitals in an id, and
// ignores a line that has no end.
std::optional<std::string> take_id(std::string_view& text, std::string_view field,
                                   const std::string& commit) {
  const size_t end = field.size() + commit.size();
  if (text.size() <= end || !text.starts_with(field)) {
    return std::nullopt;
  }
  std::string id = sys::lower_case(text.substr(field.size(), commit.size()));
  if (!is_object_id(id) || text[end] != '\n') {
    sys::fail("commit {} is malformed", commit);
  }
  text.remove_prefix(end + 1);
  return id;
}

Commit parse_commit(const std::string& id, std::string_view text) {
  const size_t end = std::min(text.find("\n\n"), text.size());
  const std::string_view message = text.substr(std::min(end + 2, text.size()));
  Commit commit{
      .id = id,
      .subject = std::string(message.substr(0, std::min(message.find('\n'), kMaxSubjectBytes))),
      .runs = runs_named_in(message)};
  for (const std::string_view line : sys::split(text.substr(0, end), '\n')) {
    if (line.starts_with("committer ")) {
      const std::string_view date = sys::trim(line.substr(line.rfind('>') + 1));
      commit.time = sys::parse_number<int64_t>(date.substr(0, date.find(' '))).value_or(0);
    }
  }
  commit.tree = take_id(text, "tree ", id).value_or("");
  while (auto parent = take_id(text, "parent ", id)) {
    commit.parents.push_back(std::move(*parent));
  }
  if (commit.tree.empty()) {
    sys::fail("commit {} is malformed", id);
  }
  return commit;
}

std::string format_entry(const TreeEntry& entry) {
  return entry.id.empty() ? std::string(kNothing) : entry.mode + ":" + entry.id;
}

TreeEntry parse_entry(std::string_view text) {
  const size_t colon = text.find(':');
  if (text == kNothing) {
    return {};
  }
  if (colon == std::string_view::npos || !is_object_id(text.substr(colon + 1))) {
    sys::fail("{} is no mode and id", sys::quoted(text));
  }
  return {std::string(text.substr(0, colon)), std::string(text.substr(colon + 1))};
}

}  // namespace

std::string key_of(std::string_view path) {
  return digest::of_bytes(path).hex();
}

Words format_change(const Change& change) {
  Words lines;
  for (const auto& [key, one] : change) {
    lines.push_back(
        fmt::format("{} {} {}", key, format_entry(one.before), format_entry(one.after)));
  }
  return lines;
}

void extend_change(Change& change, const Words& lines) {
  for (const std::string& line : lines) {
    const std::vector<std::string_view> fields = sys::split(line, ' ');
    if (fields.size() != 3) {
      sys::fail("{} is no change of a file", sys::quoted(line));
    }
    const auto one =
        change.try_emplace(std::string(fields[0]), PathChange{parse_entry(fields[1])}).first;
    one->second.after = parse_entry(fields[2]);
    if (one->second.before == one->second.after) {
      change.erase(one);
    }
  }
}

struct Objects::Comparison {
  Change change;
  size_t paths = 0;
};

Objects::Objects(const Git& git)
    : complaints_(sys::make_memory_file()), buffer_(2 * kPieceBytes, '\0') {
  sys::Pipe replies = sys::make_pipe();
  process_ = git.with_settings({"core.warnAmbiguousRefs=false", "core.deltaBaseCacheLimit=8m"})
                 .start({"cat-file", "--batch"}, requests_.read.get(), replies.write.get(),
                        complaints_.get());
  replies_ = std::move(replies.read);
}

Objects::~Objects() {
  sys::discard_child(process_);
}

// What is unread, which is at most a header, stays in front.
void Objects::receive() {
  const size_t kept = unread_.size();
  std::ranges::copy(std::string(unread_), buffer_.begin());
  if (kept > kPieceBytes || !sys::wait_readable(replies_.get(), kTimeForObject)) {
    sys::fail("git cat-file does not answer");
  }
  const auto size = static_cast<size_t>(sys::check(
      sys::read_waiting(replies_.get(), &buffer_[kept], kPieceBytes), "read git's output"));
  if (size == 0) {
    sys::fail("git cat-file: {:.400}", sys::trim(read_memory_file(complaints_.get())));
  }
  unread_ = std::string_view(buffer_).substr(0, kept + size);
}

void Objects::ask_ahead(const std::string& name) {
  if (!sys::contains(asked_, name) && !aside_.contains(name)) {
    sys::write_all(requests_.write.get(), name + "\n");
    asked_.push_back(name);
  }
}

// Nothing if there is no such object.
std::optional<Objects::Header> Objects::read_header() {
  while (unread_.find('\n') == std::string_view::npos) {
    receive();
  }
  asked_.pop_front();
  const auto words = sys::split(unread_.substr(0, unread_.find('\n')), ' ');
  unread_.remove_prefix(unread_.find('\n') + 1);
  const auto size = words.size() == 3 ? sys::parse_number<uint64_t>(words[2]) : std::nullopt;
  return size ? std::optional(Header{std::string(words[0]), *size}) : std::nullopt;
}

void Objects::read_body(uint64_t size, const Sink& sink) {
  // A newline follows it.
  for (uint64_t left = size + 1; left > 0;) {
    if (unread_.empty()) {
      receive();
    }
    const size_t taken = std::min<uint64_t>(left, unread_.size());
    sink(unread_.substr(0, std::min<uint64_t>(left - 1, taken)));
    unread_.remove_prefix(taken);
    left -= taken;
  }
}

// What is not kept is asked for again.
void Objects::put_next_aside() {
  const std::string name = asked_.front();
  const auto header = read_header();
  if (!header) {
    return;
  }
  const bool is_small = header->size <= kPieceBytes;
  std::string bytes;
  read_body(header->size, [&](std::string_view piece) { bytes += is_small ? piece : ""; });
  if (aside_.size() == kMostPutAside) {
    aside_.clear();
  }
  if (is_small) {
    aside_[name] = {*header, std::move(bytes)};
  }
}

// The whole reply is read even if it is of no use, so that the next one can be.
bool Objects::stream(const std::string& name, std::string_view type, const Sink& sink) {
  ask_ahead(name);
  const auto early = aside_.extract(name);
  while (!early && asked_.front() != name) {
    put_next_aside();
  }
  const auto header = early ? early.mapped().first : read_header();
  if (!header) {
    return false;
  }
  const std::string& id = is_object_id(name) ? name : header->id;
  digest::Hasher hasher(algorithm_of(id.size()));
  hasher.update(fmt::format("{} {}{}", type, header->size, '\0'));
  const Sink take = [&](std::string_view piece) {
    hasher.update(piece);
    sink(piece);
  };
  if (early) {
    take(early.mapped().second);
  } else {
    read_body(header->size, take);
  }
  if (!hasher.finish().hex().starts_with(id)) {
    sys::fail("object {} is not the {} that its id stands for", id, type);
  }
  return true;
}

std::optional<std::string> Objects::try_read(const std::string& name, std::string_view type) {
  std::string bytes;
  const bool exists = stream(name, type, [&](std::string_view piece) {
    bytes += bytes.size() > kMaxObjectBytes ? "" : piece;
  });
  if (bytes.size() > kMaxObjectBytes) {
    sys::fail("{} {} is larger than the limit of {} bytes", type, name, kMaxObjectBytes);
  }
  return exists ? std::optional(std::move(bytes)) : std::nullopt;
}

std::string Objects::read(const std::string& name, std::string_view type) {
  auto bytes = try_read(name, type);
  if (!bytes) {
    sys::fail("the clone lacks {} {}; clone it whole, with no --filter or --depth", type, name);
  }
  return std::move(*bytes);
}

digest::Digest Objects::digest_of(const std::string& id) {
  digest::Hasher hasher;
  if (!stream(id, "blob", [&](std::string_view piece) { hasher.update(piece); })) {
    sys::fail("the clone lacks blob {}; clone it whole, with no --filter", id);
  }
  return hasher.finish();
}

std::shared_ptr<const Commit> Objects::try_commit(const std::string& id) {
  if (const auto known = commits_.find(id); known != commits_.end()) {
    return known->second;
  }
  const auto text = is_object_id(id) ? try_read(id, "commit") : std::nullopt;
  if (!text) {
    return nullptr;
  }
  if (commits_.size() == kMostCommitsKept) {
    commits_.clear();
  }
  return commits_[id] = std::make_shared<const Commit>(parse_commit(id, *text));
}

std::shared_ptr<const Commit> Objects::commit(const std::string& id) {
  auto found = try_commit(id);
  if (!found) {
    sys::fail("the clone lacks commit {}; clone it whole, with no --depth", id);
  }
  return found;
}

Objects::Tree Objects::parse_tree(std::string_view bytes, size_t id_size) {
  Tree tree;
  for (const RawEntry& raw : split_tree(bytes, id_size)) {
    tree.emplace(raw.name, raw.entry());
  }
  return tree;
}

// Empty unless the entry is a directory.
std::shared_ptr<const std::string> Objects::tree(const TreeEntry& entry) {
  if (entry.mode != kTreeMode) {
    return std::make_shared<const std::string>();
  }
  if (const auto known = trees_.find(entry.id); known != trees_.end()) {
    return known->second;
  }
  auto bytes = std::make_shared<const std::string>(read(entry.id, "tree"));
  if (tree_bytes_ > kMostTreeBytesKept) {
    trees_.clear();
    tree_bytes_ = 0;
  }
  tree_bytes_ += bytes->size();
  return trees_[entry.id] = std::move(bytes);
}

TreeEntry Objects::entry_at(const std::string& commit, std::string_view path) {
  TreeEntry entry{std::string(kTreeMode), this->commit(commit)->tree};
  for (const std::string_view name : sys::split(path, '/')) {
    const auto bytes = tree(entry);
    const std::vector<RawEntry> entries = split_tree(*bytes, commit.size());
    const auto found = std::ranges::find(entries, name, &RawEntry::name);
    entry = found == entries.end() ? TreeEntry() : found->entry();
  }
  return entry;
}

void Objects::compare(const std::string& path, const TreeEntry& before, const TreeEntry& after,
                      Comparison& all) {
  if (!path.empty() && ++all.paths > kMostPathsCompared) {
    throw TooManyPaths(
        fmt::format("two commits differ in more than the limit of {} paths", kMostPathsCompared));
  }
  if (path.size() > views::kMaxPathBytes) {
    sys::fail("a path is longer than the limit of {} bytes", views::kMaxPathBytes);
  }
  const auto old_tree = tree(before);
  const auto new_tree = tree(after);
  PathChange own{old_tree->empty() ? before : TreeEntry(), new_tree->empty() ? after : TreeEntry(),
                 path};
  if (!path.empty() && own.before != own.after) {
    all.change[key_of(path)] = std::move(own);
  }
  const std::vector<RawEntry> olds = split_tree(*old_tree, before.id.size());
  const std::vector<RawEntry> news = split_tree(*new_tree, after.id.size());
  auto old = olds.begin();
  auto now = news.begin();
  while (old != olds.end() || now != news.end()) {
    const bool was = now == news.end() || (old != olds.end() && old->name <= now->name);
    const bool is = old == olds.end() || (now != news.end() && now->name <= old->name);
    const RawEntry from = was ? *old++ : RawEntry();
    const RawEntry to = is ? *now++ : RawEntry();
    if (from.id != to.id || from.mode != to.mode) {
      compare(views::child_path(path, was ? from.name : to.name), from.entry(), to.entry(), all);
    }
  }
}

Change Objects::change(const std::string& from, const std::string& to) {
  const auto top_of = [&](const std::string& id) {
    return id.empty() ? TreeEntry() : TreeEntry{std::string(kTreeMode), commit(id)->tree};
  };
  Comparison all;
  compare("", top_of(from), top_of(to), all);
  return std::move(all.change);
}

Change Objects::change(const Commit& commit) {
  return change(commit.first_parent(), commit.id);
}

}  // namespace runwax::git
