#include "runwax/views/entry_list.hpp"

#include <algorithm>

#include "runwax/sys/error.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::views {
namespace {

constexpr size_t kMaxRecordBytes = kMaxPathBytes + 256;

[[noreturn]] void fail_on_entries() {
  sys::fail("its list of files is damaged");
}

std::string_view take_field(std::string_view& record) {
  const std::string_view field = record.substr(0, record.find(' '));
  record.remove_prefix(std::min(field.size() + 1, record.size()));
  return field;
}

template <typename Number>
void take_number(std::string_view& record, Number& number) {
  const auto parsed = sys::parse_number<Number>(take_field(record));
  if (!parsed) {
    fail_on_entries();
  }
  number = *parsed;
}

Entry parse_entry(std::string_view record) {
  const std::string_view kind = take_field(record);
  const auto digest = digest::Digest::parse(take_field(record));
  if (kind.size() != 1 || !sys::contains(std::string_view("fxld"), kind[0]) || !digest) {
    fail_on_entries();
  }
  Entry entry{.kind = static_cast<Kind>(kind[0]), .digest = *digest};
  take_number(record, entry.permissions);
  take_number(record, entry.size);
  take_number(record, entry.modified.tv_sec);
  take_number(record, entry.modified.tv_nsec);
  take_number(record, entry.offset);
  entry.path = record;
  if (record.empty() || sys::clean_path("/" + entry.path).substr(1) != record) {
    fail_on_entries();
  }
  return entry;
}

}  // namespace

std::string format_entry(const Entry& entry) {
  return fmt::format("{} {} {} {} {} {} {} {}{}", static_cast<char>(entry.kind),
                     entry.digest.text(), entry.permissions, entry.size, entry.modified.tv_sec,
                     entry.modified.tv_nsec, entry.offset, entry.path, '\0');
}

Entries read_entries(int file, uint64_t offset, uint64_t size) {
  Entries entries;
  std::string unread;
  read_range(file, offset, size, [&](std::string_view bytes) {
    std::string_view rest = unread.append(bytes);
    for (size_t end = 0; (end = rest.find('\0')) != std::string_view::npos;) {
      entries.push_back(parse_entry(rest.substr(0, end)));
      rest.remove_prefix(end + 1);
    }
    unread.erase(0, unread.size() - rest.size());
    if (unread.size() > kMaxRecordBytes || entries.size() > kMaxEntries) {
      fail_on_entries();
    }
  });
  std::ranges::sort(entries, {}, &Entry::path);
  if (!unread.empty() || std::ranges::adjacent_find(entries, {}, &Entry::path) != entries.end()) {
    fail_on_entries();
  }
  return entries;
}

}  // namespace runwax::views
