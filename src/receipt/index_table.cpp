#include "index_table.hpp"

#include <sys/file.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>

#include "runwax/sys/error.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::receipt {
namespace {

// The last room on a disk is for receipts and for the work of runs.
constexpr uint64_t kRoomLeftFree = uint64_t{64} << 20;

template <typename Plain>
std::string_view bytes_of(const Plain* first, size_t count = 1) {
  static_assert(std::has_unique_object_representations_v<Plain>);
  return {reinterpret_cast<const char*>(first), count * sizeof(Plain)};
}

// A build with another hash function finds the file damaged, and makes it anew.
template <typename Plain>
uint64_t checksum_of(Plain plain, uint64_t seed) {
  plain.checksum = seed;
  return std::hash<std::string_view>()(bytes_of(&plain));
}

int compare_keys(const Row::Key& one, const Row::Key& other, size_t size = sizeof(Row::Key)) {
  return std::memcmp(one.data(), other.data(), size);
}

bool read_exactly(int file, void* target, size_t size, uint64_t offset) {
  return ::pread(file, target, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
}

}  // namespace

Row::Key Row::key_of(KeyKind kind, std::string_view text) {
  Key key{static_cast<char>(kind)};
  text.copy(&key[1], key.size() - 1);
  return key;
}

Table::Table(const Coverage& coverage, std::vector<Row> rows) : rows_(std::move(rows)) {
  const auto is_before = [](const Row& one, const Row& other) {
    const int order = compare_keys(one.key, other.key);
    return order != 0 ? order < 0 : one.sequence < other.sequence;
  };
  // Most of them come from an earlier table.
  const auto unsorted = std::is_sorted_until(rows_.begin(), rows_.end(), is_before);
  std::sort(unsorted, rows_.end(), is_before);
  std::inplace_merge(rows_.begin(), unsorted, rows_.end(), is_before);
  rows_.erase(std::unique(rows_.begin(), rows_.end(), std::not_fn(is_before)), rows_.end());
  head_ = {coverage, rows_.size(), std::hash<std::string>()(sys::random_name())};
  for (uint64_t position = 0; position < rows_.size(); ++position) {
    rows_[position].checksum = checksum_of(rows_[position], head_.salt + position);
  }
}

Table Table::load(const site::PrivateDirectory& data, const std::string& name) {
  Table table;
  table.file_ = try_open_index_file(data, name);
  if (!table.file_ || !read_exactly(table.file_.get(), &table.head_, sizeof(Head), 0) ||
      table.head_.checksum != checksum_of(table.head_, std::hash<std::string>()(name))) {
    return {};
  }
  return table;
}

void Table::try_store(const site::PrivateDirectory& data, const std::string& name) const {
  Head head = head_;
  head.checksum = checksum_of(head, std::hash<std::string>()(name));
  try_store_index_file(data, name,
                       std::string(bytes_of(&head)).append(bytes_of(rows_.data(), rows_.size())));
}

Table::Range Table::find(KeyKind kind, std::string_view text, bool is_prefix) const {
  const Row::Key key = Row::key_of(kind, text);
  const size_t compared = is_prefix ? std::min(key.size(), 1 + text.size()) : key.size();
  const auto first_that_compares_above = [&](int order) {
    Range left = all();
    while (left.begin < left.end) {
      const uint64_t middle = left.begin + (left.end - left.begin) / 2;
      left = compare_keys(at(middle).key, key, compared) > order ? Range{left.begin, middle}
                                                                 : Range{middle + 1, left.end};
    }
    return left.begin;
  };
  return {first_that_compares_above(-1), first_that_compares_above(0)};
}

std::vector<Row> Table::read(Range range) const {
  if (!file_) {
    const auto part = std::span(rows_).subspan(range.begin, range.end - range.begin);
    return {part.begin(), part.end()};
  }
  std::vector<Row> rows(range.end - range.begin);
  if (!read_exactly(file_.get(), rows.data(), rows.size() * sizeof(Row),
                    sizeof(Head) + range.begin * sizeof(Row))) {
    throw BadIndex("a file of the index is cut short");
  }
  for (uint64_t position = range.begin; const Row& row : rows) {
    if (row.checksum != checksum_of(row, head_.salt + position++)) {
      throw BadIndex("a row of the index is damaged");
    }
  }
  return rows;
}

sys::Fd try_open_index_file(const site::PrivateDirectory& data, const std::string& name) {
  try {
    const auto index = data.try_subdirectory(kIndexDirectory);
    return index ? index->try_open_file(name, O_RDONLY) : sys::Fd();
  } catch (const sys::Error& error) {
    sys::log_debug(error.what());
    return {};
  }
}

void try_store_index_file(const site::PrivateDirectory& data, const std::string& name,
                          std::string_view bytes) {
  try {
    struct statvfs disk{};
    sys::check(::fstatvfs(data.fd(), &disk), "measure the room in {}", data.path());
    // Some filesystems tell no size.
    if (disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < bytes.size() + kRoomLeftFree) {
      return;
    }
    ::mkdirat(data.fd(), kIndexDirectory, 0700);  // `subdirectory` would wait for the disk
    const auto index = data.try_subdirectory(kIndexDirectory);
    if (index && ::flock(index->fd(), LOCK_EX | LOCK_NB) == 0) {
      sys::replace_under_lock(index->fd(), name, bytes, 0600, sys::Durability::kCached);
    }
  } catch (const sys::Error& error) {
    sys::log_debug(fmt::format("store the index: {}", error.what()));
  }
}

}  // namespace runwax::receipt
