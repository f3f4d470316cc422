#include "runwax/receipt/segments.hpp"

#include <sys/file.h>

#include <algorithm>
#include <tuple>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

constexpr const char* kJournalDirectory = "journal";
constexpr const char* kReadersLockFile = "readers.lock";
constexpr const char* kAcknowledgedFile = "acknowledged";
// Names the last segment, to save listing them all. It is checked, and may be missing or stale.
constexpr const char* kHintFile = "last-segment";
constexpr std::string_view kSetAsidePrefix = "torn-";

std::string segment_name(uint64_t segment) {
  return fmt::format("{:016}.jsonl", segment);
}

std::optional<uint64_t> segment_named(std::string_view name) {
  const auto segment = sys::parse_number<uint64_t>(name.substr(0, name.find('.')));
  return segment && *segment > 0 && segment_name(*segment) == name ? segment : std::nullopt;
}

site::PrivateDirectory open_journal_directory(const site::PrivateDirectory& data) {
  auto directory = data.try_subdirectory(kJournalDirectory);
  if (!directory) {
    throw Refusal(code::kNotSetUp, fmt::format("{} has no journal", data.path()),
                  "run `runwax setup`, as this user and with the same --config",
                  "there is no journal");
  }
  return std::move(*directory);
}

sys::Fd locked(sys::Fd file, int operation, const std::string& path) {
  sys::lock_file(file.get(), operation, path);
  return file;
}

// The end of a file, from the start of its last line that has a newline and is not blank.
std::string read_last_lines(int fd, uint64_t size) {
  for (uint64_t wanted = uint64_t{16} << 10; wanted <= 4 * kMaxReceiptBytes; wanted *= 4) {
    const uint64_t start = size - std::min(size, wanted);
    sys::check(::lseek(fd, static_cast<off_t>(start), SEEK_SET), "seek");
    std::string bytes = sys::read_all(fd, wanted);
    const std::string_view whole = std::string_view(bytes).substr(0, bytes.rfind('\n') + 1);
    const size_t before = whole.substr(0, whole.find_last_not_of(" \t\r\n") + 1).rfind('\n');
    if (before != std::string::npos || start == 0) {
      return bytes.erase(0, before + 1);
    }
  }
  sys::fail("the last line is longer than a receipt can be");
}

// One start looks at the journal's end a dozen times, and mostly finds the line that it saw last.
struct SeenLine {
  std::string text;
  std::optional<Receipt> receipt;
};

SeenLine& last_seen() {
  thread_local SeenLine seen;
  return seen;
}

Receipt parse_last_line(std::string_view line, const std::string& place) {
  SeenLine& seen = last_seen();
  if (!seen.receipt || seen.text != line) {
    seen = {std::string(line), Receipt::parse(line, place)};
  }
  Receipt receipt = seen.receipt.value();
  receipt.place = place;
  return receipt;
}

}  // namespace

Segments::Segments(const site::PrivateDirectory& data) : directory_(open_journal_directory(data)) {}

bool Segments::exist(const site::PrivateDirectory& data) {
  return data.try_subdirectory(kJournalDirectory).has_value();
}

bool Segments::create(const site::PrivateDirectory& data) {
  const bool existed = exist(data);
  // Made now, so that a full or read-only disk can still be read.
  std::ignore =
      data.subdirectory(kJournalDirectory).open_file(kReadersLockFile, O_RDONLY | O_CREAT);
  return !existed;
}

std::string Segments::path(uint64_t segment) const {
  return sys::join_path(directory_.path(), segment_name(segment));
}

sys::Fd Segments::lock_end() const {
  return locked(sys::open_directory(directory_.fd(), "."), LOCK_EX, directory_.path());
}

sys::Fd Segments::lock_beginning(int operation) const {
  // NFS gives an exclusive lock only to a writer.
  const int access = operation == LOCK_EX ? O_RDWR : O_RDONLY;
  return locked(directory_.open_file(kReadersLockFile, access | O_CREAT), operation,
                directory_.path());
}

std::vector<uint64_t> Segments::list(uint64_t sequence) const {
  std::vector<uint64_t> segments;
  for (const std::string& name : sys::list_directory(directory_.fd())) {
    if (const auto segment = segment_named(name)) {
      segments.push_back(*segment);
    }
  }
  std::sort(segments.begin(), segments.end());
  const auto later = std::upper_bound(segments.begin(), segments.end(), sequence);
  return {later == segments.begin() ? later : later - 1, segments.end()};
}

LineReader Segments::read(uint64_t segment, std::optional<uint64_t> size) const {
  return {directory_.open_file(segment_name(segment), O_RDONLY), path(segment),
          size.value_or(std::numeric_limits<uint64_t>::max())};
}

std::string Segments::read_part(uint64_t segment, uint64_t offset,
                                std::optional<uint64_t> size) const {
  const sys::Fd file = directory_.open_file(segment_name(segment), O_RDONLY);
  const uint64_t wanted =
      size ? *size : static_cast<uint64_t>(sys::stat_fd(file.get()).st_size) - offset;
  std::string bytes(std::min<uint64_t>(wanted, sys::kDefaultReadLimit), '\0');
  const ssize_t count = ::pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (static_cast<uint64_t>(sys::check(count, "read {}", path(segment))) != wanted) {
    sys::fail("read {}: {} bytes came, and not {}", path(segment), count, wanted);
  }
  return bytes;
}

std::string Segments::stamp(uint64_t segment) const {
  struct stat status{};
  sys::check(
      ::fstatat(directory_.fd(), segment_name(segment).c_str(), &status, AT_SYMLINK_NOFOLLOW),
      "look at segment {}", segment);
  return fmt::format(" {} {} {} {}.{}", segment, status.st_ino, status.st_size,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

std::vector<std::string> Segments::list_set_aside() const {
  std::vector<std::string> paths;
  for (const std::string& name : sys::list_directory(directory_.fd())) {
    if (name.starts_with(kSetAsidePrefix)) {
      paths.push_back(sys::join_path(directory_.path(), name));
    }
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

Tail Segments::tail_of(uint64_t segment) const {
  const sys::Fd file = directory_.open_file(segment_name(segment), O_RDONLY);
  const std::string place = path(segment) + ", last line";
  Tail tail{.segment = segment, .size = static_cast<uint64_t>(sys::stat_fd(file.get()).st_size)};
  const std::string lines =
      sys::with_context(path(segment), [&] { return read_last_lines(file.get(), tail.size); });
  const size_t whole = lines.rfind('\n') + 1;
  if (whole < lines.size()) {
    try {
      tail.last = Receipt::parse(lines.substr(whole), place);
      tail.lacks_newline = true;
      return tail;
    } catch (const sys::Error&) {
      tail.torn = lines.substr(whole);
      tail.size -= tail.torn.size();
    }
  }
  if (const std::string_view line = sys::trim({lines.data(), whole}); !line.empty()) {
    try {
      tail.last = parse_last_line(line, place);
    } catch (const sys::Error& error) {
      tail.damage = error.what();
    }
  }
  return tail;
}

std::optional<Tail> Segments::find_hinted_tail() const {
  const auto exists = [&](uint64_t segment) {
    return sys::try_stat(directory_.fd(), segment_name(segment)).has_value();
  };
  const sys::Fd file = directory_.try_open_file(kHintFile, O_RDONLY);
  const auto hint = file ? segment_named(sys::trim(sys::read_all(file.get()))) : std::nullopt;
  if (!hint || !exists(*hint)) {
    return std::nullopt;
  }
  Tail tail = tail_of(*hint);
  if (!tail.last || !tail.torn.empty() || exists(tail.last->anchor.sequence + 1)) {
    return std::nullopt;
  }
  return tail;
}

Tail Segments::find_tail() const {
  if (auto hinted = find_hinted_tail()) {
    return std::move(*hinted);
  }
  const std::vector<uint64_t> segments = list();
  if (segments.empty()) {
    return {};
  }
  Tail tail = tail_of(segments.back());
  // Whoever began this segment was killed before its first receipt was whole.
  if (!tail.last && tail.damage.empty() && segments.size() > 1) {
    Tail before = tail_of(segments[segments.size() - 2]);
    tail.last = std::move(before.last);
    if (!tail.last || !before.torn.empty()) {
      tail.damage = fmt::format("{} does not end with a whole receipt", path(before.segment));
    }
  }
  return tail;
}

void Segments::sync(const Tail& tail) const {
  if (tail.segment != 0) {
    sys::check(::fdatasync(directory_.open_file(segment_name(tail.segment), O_RDONLY).get()),
               "sync {}", path(tail.segment));
  }
}

void Segments::check_writable(const Tail& tail) const {
  sys::check(::faccessat(directory_.fd(), ".", W_OK, AT_EACCESS), "write to {}", directory_.path());
  if (tail.segment != 0) {
    std::ignore = directory_.open_file(segment_name(tail.segment), O_WRONLY | O_APPEND);
  }
}

void Segments::mend(Tail& tail) const {
  if (tail.torn.empty() && !tail.lacks_newline) {
    return;
  }
  const sys::Fd file = directory_.open_file(segment_name(tail.segment), O_WRONLY | O_APPEND);
  if (tail.lacks_newline) {
    sys::with_context(path(tail.segment), [&] { sys::write_all(file.get(), "\n"); });
    tail.lacks_newline = false;
    ++tail.size;
    return;
  }
  const std::string name = fmt::format("{}{:016}-{:.16}", kSetAsidePrefix,
                                       tail.last ? tail.last->anchor.sequence + 1 : 1,
                                       digest::of_bytes(tail.torn).hex());
  sys::with_context(directory_.path(), [&] {
    sys::replace_under_lock(directory_.fd(), name, tail.torn, 0600, sys::Durability::kSynced);
  });
  sys::check(::ftruncate(file.get(), static_cast<off_t>(tail.size)), "truncate {}",
             path(tail.segment));
  tail.torn.clear();
  sys::log_warning(
      fmt::format("the last line of {} was torn; it is set aside as {}", path(tail.segment), name));
}

void Segments::append(Tail& tail, Receipt receipt, std::string_view line) const {
  uint64_t segment = tail.segment;
  uint64_t size = tail.size;
  if (segment == 0 || size >= kSegmentBytes) {
    sync(tail);
    segment = receipt.anchor.sequence;
    size = 0;
    sys::with_context(directory_.path(), [&] {
      sys::replace_under_lock(directory_.fd(), kHintFile, segment_name(segment) + "\n", 0600,
                              sys::Durability::kCached);
    });
  }
  last_seen() = {std::string(sys::trim(line)), receipt};
  const std::string name = segment_name(segment);
  const int create = segment == tail.segment ? 0 : O_CREAT | O_EXCL;
  const sys::Fd file = directory_.open_file(name, O_WRONLY | O_APPEND | create);
  try {
    if (size == 0) {
      sys::check(::fsync(directory_.fd()), "sync the directory");
    }
    sys::write_all(file.get(), fmt::format("{}\n", line));
    sys::check(::fdatasync(file.get()), "sync");
  } catch (const sys::Error& error) {
    // Should this fail too, the next writer finds a torn line.
    std::ignore = create != 0 ? ::unlinkat(directory_.fd(), name.c_str(), 0)
                              : ::ftruncate(file.get(), static_cast<off_t>(size));
    throw sys::Error(fmt::format("append to {}: {}", path(segment), error.what()), error.code());
  }
  tail = {.segment = segment, .size = size + line.size() + 1, .last = std::move(receipt)};
}

std::optional<Anchor> Segments::read_acknowledged() const {
  const sys::Fd file = directory_.try_open_file(kAcknowledgedFile, O_RDONLY);
  if (!file) {
    return std::nullopt;
  }
  const auto anchor = Anchor::parse(sys::trim(sys::read_all(file.get())));
  if (!anchor) {
    sys::log_warning(fmt::format("{} holds no anchor; run `runwax receipt ack` again",
                                 sys::join_path(directory_.path(), kAcknowledgedFile)));
  }
  return anchor;
}

void Segments::write_acknowledged(const Anchor& anchor) const {
  sys::with_context(directory_.path(), [&] {
    sys::replace_under_lock(directory_.fd(), kAcknowledgedFile, anchor.text() + "\n", 0600,
                            sys::Durability::kSynced);
  });
}

// The segment keeps its name, so that one rename does it.
void Segments::trim(uint64_t segment, uint64_t through) const {
  LineReader lines = read(segment);
  std::string kept;
  while (const auto line = lines.next()) {
    if (!kept.empty() || Receipt::parse(*line, lines.place()).anchor.sequence > through) {
      kept.append(*line).push_back('\n');
    }
  }
  sys::with_context(directory_.path(), [&] {
    sys::replace_under_lock(directory_.fd(), segment_name(segment), kept, 0600,
                            sys::Durability::kSynced);
  });
}

// Oldest first, and each removal synced, so that a crash leaves no gap.
void Segments::drop_through(uint64_t sequence) const {
  const uint64_t first_kept = list(sequence + 1).front();
  for (const uint64_t segment : list()) {
    if (segment < first_kept) {
      sys::check(::unlinkat(directory_.fd(), segment_name(segment).c_str(), 0), "remove {}",
                 path(segment));
      sys::check(::fsync(directory_.fd()), "sync {}", directory_.path());
    }
  }
  if (first_kept <= sequence) {
    const sys::Fd lock = lock_end();
    trim(first_kept, sequence);
  }
}

}  // namespace runwax::receipt
