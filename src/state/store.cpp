#include "runwax/state/store.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cctype>
#include <climits>

#include "runwax/json/codec.hpp"
#include "runwax/spec/config.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::state {
namespace {

constexpr const char* kRecordFile = "state.json";
constexpr const char* kProcessFile = "process.json";
constexpr const char* kConfigFile = "config.json";
// No id has an @.
constexpr const char* kCacheName = "@cache";

bool is_valid_id(const std::string& id) {
  return !id.empty() && id.size() <= NAME_MAX && id != "." && id != ".." &&
         std::all_of(id.begin(), id.end(), [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '_' || letter == '+' || letter == '-' ||
                  letter == '.';
         });
}

void require_valid_id(const std::string& id) {
  if (!is_valid_id(id)) {
    sys::fail("invalid container ID format \"{}\"; use up to {} letters, digits and _ + - .", id,
              NAME_MAX);
  }
}

std::optional<json::Document> load_document(const Entry& entry, const char* name) {
  auto text = sys::try_read_file(entry.fd(), name, json::kMaxDocumentBytes);
  if (!text) {
    return std::nullopt;
  }
  return json::Document(sys::join_path(entry.path(), name), std::move(*text));
}

}  // namespace

Entry::Entry(std::string root, std::string id, sys::Fd directory)
    : root_(std::move(root)), id_(std::move(id)), directory_(std::move(directory)) {}

Entry Entry::create(const std::string& root, const std::string& id) {
  require_valid_id(id);
  const std::string path = sys::join_path(root, id);
  // Until it is locked, `delete` takes the directory for a leftover, and another may make it anew.
  while (sys::make_directories(path, 0700)) {
    sys::Fd directory = sys::try_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!directory && errno == ENOENT) {
      continue;
    }
    sys::check(directory.get(), "open {}", path);
    Entry entry(root, id, std::move(directory));
    entry.lock();
    if (!entry.removed() && !sys::try_stat(entry.fd(), kConfigFile)) {
      return entry;
    }
  }
  sys::fail("container with given ID already exists: {}; delete it or choose another", id);
}

Entry Entry::open(const std::string& root, const std::string& id) {
  require_valid_id(id);
  const std::string path = sys::join_path(root, id);
  sys::Fd directory = sys::try_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!directory && (errno == ENOENT || errno == ENOTDIR)) {
    throw sys::Error(fmt::format("container does not exist: {}", id), ENOENT);
  }
  sys::check(directory.get(), "open {}", path);
  return {root, id, std::move(directory)};
}

std::string Entry::path() const {
  return sys::join_path(root_, id_);
}

void Entry::lock() {
  sys::lock_file(fd(), LOCK_EX, path());
  locked_ = true;
}

void Entry::unlock() {
  sys::check(::flock(fd(), LOCK_UN), "unlock {}", path());
  locked_ = false;
}

bool Entry::locked_by_another() const {
  if (locked_) {
    return false;
  }
  const bool taken = ::flock(fd(), LOCK_SH | LOCK_NB) < 0;
  ::flock(fd(), LOCK_UN);
  return taken;
}

bool Entry::removed() const {
  const auto named = sys::try_stat(AT_FDCWD, path());
  return !named || !sys::same_file(*named, sys::stat_fd(fd()));
}

void Entry::save_record(const Record& record) const {
  json::Value stored = json::object({{"version", Facts::kVersion}, {"cgroup", record.cgroup}});
  json::add_members<Facts>(stored, record);
  sys::replace_file(fd(), kRecordFile, json::dump(stored), 0600);
}

std::optional<Record> Entry::load_record() const {
  auto document = load_document(*this, kRecordFile);
  if (!document) {
    return std::nullopt;
  }
  auto facts = json::deserialize<Facts>(document->root());
  return Record{std::move(facts), std::move(*document).release().take("cgroup")};
}

void Entry::save_config(std::string_view text) const {
  sys::create_file(fd(), kConfigFile, text, 0600);
}

json::Document Entry::load_config() const {
  return {kConfigFile, sys::read_file(fd(), kConfigFile, json::kMaxDocumentBytes)};
}

void Entry::save_process(const ProcessIdentity& process) const {
  sys::replace_file(fd(), kProcessFile, json::dump(json::encode(process)), 0600);
}

std::optional<ProcessIdentity> Entry::load_process() const {
  const auto document = load_document(*this, kProcessFile);
  return document ? std::optional(json::decode<ProcessIdentity>(document->root())) : std::nullopt;
}

void Entry::remove() const {
  // The record goes first, so that a reader sees the whole container or none.
  sys::remove_tree(fd(), kRecordFile);
  sys::remove_tree(AT_FDCWD, path());
}

std::vector<std::string> list_ids(const std::string& root) {
  const sys::Fd directory = sys::try_open(AT_FDCWD, root, O_RDONLY | O_DIRECTORY);
  if (!directory && errno == ENOENT) {
    return {};
  }
  std::vector<std::string> ids = sys::list_directory(sys::check(directory.get(), "open {}", root));
  std::erase_if(ids, [](const std::string& name) { return !is_valid_id(name); });
  std::sort(ids.begin(), ids.end());
  return ids;
}

std::string cache_directory(const std::string& root) {
  return sys::join_path(root, kCacheName);
}

}  // namespace runwax::state
