#include "images.hpp"

#include <sys/file.h>

#include "runwax/json/codec.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::checkpoint {
namespace {

// runc's, with the same meaning.
constexpr const char* kStreamsFile = "descriptors.json";
constexpr const char* kNotesFile = "runwax.json";
constexpr const char* kParentLink = "parent";  // CRIU's
// A draft gets the second name in one step, and is then emptied into the directory above.
constexpr const char* kDraft = ".runwax-draft";
constexpr const char* kCommitted = ".runwax-committed";
// In the latter: the files of the earlier checkpoint that none of the new one overwrites.
constexpr const char* kObsoleteFile = "obsolete.json";

bool holds_memory(std::string_view name) {
  return name.starts_with("pages-") && name.ends_with(".img");
}

// The suffix alone would also fit a user's disk image.
bool is_part_of_a_checkpoint(int directory, const std::string& name, mode_t mode) {
  if (name == kParentLink) {
    return S_ISLNK(mode);
  }
  if (!S_ISREG(mode) || !name.ends_with(".img")) {
    return name == kStreamsFile;
  }
  if (holds_memory(name) || (name.starts_with("tmpfs-") && name.ends_with(".tar.gz.img"))) {
    return true;
  }
  constexpr uint32_t kImageMagic = 0x54564319;
  uint32_t magic = 0;
  const sys::Fd file = sys::open_file(directory, name, O_RDONLY | O_NONBLOCK);
  return name == "inventory.img" ||
         (::read(file.get(), &magic, sizeof magic) == sizeof magic && magic == kImageMagic);
}

std::map<std::string, int64_t> checkpoint_files(const std::string& images) {
  const sys::Fd directory = sys::open_directory(AT_FDCWD, images);
  std::map<std::string, int64_t> files;
  for (const std::string& name : sys::list_directory(directory.get())) {
    if (const auto status = sys::try_stat(directory.get(), name);
        status && is_part_of_a_checkpoint(directory.get(), name, status->st_mode)) {
      files[name] = (status->st_ctim.tv_sec * std::nano::den) + status->st_ctim.tv_nsec;
    }
  }
  return files;
}

// The directory, its parent, and so on.
std::vector<std::string> lineage(const std::string& images) {
  std::vector<std::string> all;
  std::string next = images;
  while (sys::try_stat_target(next)) {
    next = sys::real_path(next);
    if (sys::contains(all, next)) {
      sys::fail("the checkpoint in {} is damaged: it is its own parent", sys::printable(next));
    }
    all.push_back(next);
    next = sys::join_path(next, kParentLink);
  }
  if (sys::try_stat(AT_FDCWD, next)) {
    sys::fail("the checkpoint in {} is damaged: {} leads nowhere", images, sys::printable(next));
  }
  return all;
}

// CRIU takes many a missing file for an empty one, and never returns from pages that are cut short.
void require_whole(const std::string& images) {
  const Notes notes = read_notes(images);
  if (notes.is_used_up) {
    sys::fail("a restore with --auto-dedup has used up the checkpoint in {}",
              sys::printable(images));
  }
  for (const auto& [name, size] : notes.files) {
    const auto status = sys::try_stat_target(sys::join_path(images, name));
    if (!status || status->st_size < size) {
      sys::fail(
          "the checkpoint in {} is damaged: {} {}", sys::printable(images), sys::printable(name),
          status ? fmt::format("has {} of its {} bytes", status->st_size, size) : "is missing");
    }
  }
}

template <typename Type>
Type decode(const std::string& images, const char* name, const std::string& text) {
  return sys::with_context(fmt::format("the checkpoint in {} is damaged", sys::printable(images)),
                           [&] { return json::decode<Type>(json::Document(name, text).root()); });
}

template <typename Type>
void store(int directory, const char* name, const Type& value) {
  sys::replace_file(directory, name, json::dump(json::encode(value)), 0600,
                    sys::Durability::kSynced);
}

// Can be interrupted anywhere and done again. The streams' file is the first to go and the last to
// come, so no runtime restores a mixture.
void publish_committed(int directory, const std::string& images) {
  const sys::Fd committed =
      sys::open_if_present(directory, kCommitted, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!committed) {
    return;
  }
  if (const auto text = sys::try_read_file(committed.get(), kObsoleteFile)) {
    const auto obsolete = decode<std::vector<std::string>>(images, kObsoleteFile, *text);
    sys::remove_tree(directory, kStreamsFile);
    for (const auto& [name, changed] : checkpoint_files(images)) {
      if (sys::contains(obsolete, name)) {
        sys::remove_tree(directory, name);
      }
    }
    sys::check(::fsync(directory), "sync {}", images);
    sys::remove_tree(committed.get(), kObsoleteFile);
    sys::check(::fsync(committed.get()), "sync {}", images);
  }
  std::vector<std::string> names = sys::list_directory(committed.get());
  std::ranges::partition(names, [](const std::string& name) { return name != kStreamsFile; });
  for (const std::string& name : names) {
    sys::check(::renameat(committed.get(), name.c_str(), directory, name.c_str()),
               "move {} from {}/{} to the directory above", sys::printable(name), images,
               kCommitted);
  }
  sys::check(::fsync(directory), "sync {}", images);
  sys::remove_tree(directory, kCommitted);
}

}  // namespace

Notes read_notes(const std::string& images) {
  const auto text = sys::try_read_file(AT_FDCWD, sys::join_path(images, kNotesFile));
  return text ? decode<Notes>(images, kNotesFile, *text) : Notes();
}

void mark_with_parents(const std::string& images, bool Notes::* flag) {
  for (const std::string& one : lineage(images)) {
    Notes notes = read_notes(one);
    notes.*flag = true;
    store(sys::open_directory(AT_FDCWD, one).get(), kNotesFile, notes);
  }
}

Draft::Draft(std::string images, std::string parent)
    : images_(std::move(images)), parent_(std::move(parent)) {
  sys::make_directories(images_, 0700);
  directory_ = sys::open_directory(AT_FDCWD, images_);
  sys::lock_file(directory_.get(), LOCK_EX, images_);
  publish();
  if (!parent_.empty()) {
    for (const std::string& ancestor : lineage(sys::join_path(images_, parent_))) {
      if (ancestor == sys::real_path(images_)) {
        sys::fail("--parent-path: {} needs the checkpoint in {}; choose another --image-path",
                  parent_, images_);
      }
      require_whole(ancestor);
    }
  }
  earlier_ = checkpoint_files(images_);
  if (sys::clean_path(parent_) == kParentLink) {
    earlier_.erase(kParentLink);
  } else if (sys::try_stat(directory_.get(), kParentLink) && !earlier_.contains(kParentLink)) {
    sys::fail("--image-path: CRIU would take {}/{} for a parent; move it", images_, kParentLink);
  }
  sys::remove_tree(directory_.get(), kDraft);
  sys::make_directories(path(), 0700);
}

Draft::~Draft() {
  try {
    sys::remove_tree(directory_.get(), kDraft);
  } catch (const std::exception& error) {
    sys::log_warning(fmt::format("remove the unfinished checkpoint: {}", error.what()));
  }
}

std::string Draft::path() const {
  return sys::join_path(images_, kDraft);
}

bool Draft::replaces_a_whole_checkpoint() const {
  return earlier_.contains(kStreamsFile) && earlier_.contains("pstree.img");
}

// CRIU's link leads there from the draft, and must do so from the directory above.
void Draft::link_parent(int draft) const {
  sys::remove_tree(draft, kParentLink);
  if (!parent_.empty() && sys::clean_path(parent_) != kParentLink) {
    sys::check(::symlinkat(parent_.c_str(), draft, kParentLink), "link to {}", parent_);
  }
}

void Draft::commit(Notes notes, const std::vector<std::string>* streams) const {
  const sys::Fd draft = sys::open_directory(directory_.get(), kDraft);
  link_parent(draft.get());
  for (const std::string& name : sys::list_directory(draft.get())) {
    if (name.ends_with(".img")) {
      const sys::Fd file = sys::open_file(draft.get(), name, O_RDONLY | O_NONBLOCK);
      sys::check(::fsync(file.get()), "sync {}/{}", path(), name);
      notes.files[name] = holds_memory(name) ? sys::stat_fd(file.get()).st_size : 0;
    }
  }
  // What has changed meanwhile is from a page server that writes to the same directory.
  std::vector<std::string> obsolete;
  for (const auto& [name, changed] : checkpoint_files(images_)) {
    if (const auto before = earlier_.find(name);
        before != earlier_.end() && before->second == changed && !notes.files.contains(name)) {
      obsolete.push_back(name);
    }
  }
  store(draft.get(), kObsoleteFile, obsolete);
  store(draft.get(), kNotesFile, notes);
  if (streams != nullptr) {
    store(draft.get(), kStreamsFile, *streams);
  }
  sys::check(::renameat(directory_.get(), kDraft, directory_.get(), kCommitted), "rename {}",
             path());
  sys::check(::fsync(directory_.get()), "sync {}", images_);
}

void Draft::publish() const {
  publish_committed(directory_.get(), images_);
}

Saved open_saved(const std::string& images) {
  sys::Fd directory = sys::open_if_present(AT_FDCWD, images, O_RDONLY | O_DIRECTORY);
  std::optional<std::string> streams;
  if (directory) {
    sys::lock_file(directory.get(), LOCK_SH, images);
    if (sys::try_stat(directory.get(), kCommitted)) {
      sys::lock_file(directory.get(), LOCK_EX, images);
      publish_committed(directory.get(), images);
    }
    streams = sys::try_read_file(directory.get(), kStreamsFile);
  }
  if (!streams) {
    sys::fail("--image-path: {} holds no finished checkpoint: it has no {}", images, kStreamsFile);
  }
  for (const std::string& ancestor : lineage(images)) {
    require_whole(ancestor);
  }
  Notes notes = read_notes(images);
  if (notes.is_thinned) {
    sys::fail("a later checkpoint with --auto-dedup has taken pages from {}; restore that one",
              images);
  }
  return {std::move(directory), decode<std::vector<std::string>>(images, kStreamsFile, *streams),
          std::move(notes)};
}

}  // namespace runwax::checkpoint
