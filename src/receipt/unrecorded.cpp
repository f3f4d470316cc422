#include "runwax/receipt/unrecorded.hpp"

#include <set>

#include "index_table.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/saved.hpp"
#include "runwax/receipt/segments.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

constexpr const char* kBookmarkFile = "recorded";

// A bookmark is this and a size of that segment. It lapses with any of its parts.
std::string bookmark_head(const site::PrivateDirectory& data, const Tail& tail) {
  return fmt::format("{} {} {} ",
                     sys::trim(sys::read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id")),
                     Records(data).identity(), tail.segment);
}

// Nothing if there is no bookmark that holds.
std::optional<std::set<std::string>> runs_since_bookmark(const site::PrivateDirectory& data,
                                                         const Tail& tail, std::string_view head) {
  try {
    const sys::Fd file = try_open_index_file(data, kBookmarkFile);
    const std::string text = file ? sys::read_all(file.get()) : "";
    const auto size = text.starts_with(head) ? sys::parse_number<uint64_t>(text.substr(head.size()))
                                             : std::nullopt;
    if (!size || *size > tail.size) {
      return std::nullopt;
    }
    std::set<std::string> runs;
    const std::string lines = Segments(data).read_part(tail.segment, *size, tail.size - *size);
    for (const std::string_view line : sys::split(lines, '\n')) {
      runs.insert(Receipt::parse(line, "the journal").run);
    }
    return runs;
  } catch (const sys::Error& error) {
    sys::log_debug(error.what());
    return std::nullopt;
  }
}

// The change sets first: a run has its record before it has one.
std::set<std::string> list_unrecorded(const site::PrivateDirectory& changes,
                                      const Records& records) {
  const std::vector<std::string> names = sys::list_directory(changes.fd());
  std::set<std::string> runs(names.begin(), names.end());
  for (const std::string& run_id : records.run_ids()) {
    runs.erase(run_id);
  }
  return runs;
}

Tail find_tail_now(const Segments& segments) {
  const sys::Fd lock = segments.lock_end();
  return segments.find_tail();
}

}  // namespace

void for_each_unrecorded(const site::PrivateDirectory& data,
                         const std::function<bool(const std::string&)>& record) {
  // A change set is stored before the receipt that names it, so the journal is looked at first.
  const Tail tail = find_tail_now(Segments(data));
  const auto changes = data.try_subdirectory(kChangesDirectory);
  if (!changes) {
    return;
  }
  const Records records(data);
  const std::string head = bookmark_head(data, tail);
  const auto recent = runs_since_bookmark(data, tail, head);
  if (recent && recent->empty()) {
    return;
  }
  bool is_done = true;
  for (const std::string& run_id : recent ? *recent : list_unrecorded(*changes, records)) {
    if (!run_id.empty() && !records.has(run_id)) {
      is_done = record(run_id) && is_done;
    }
  }
  if (is_done) {
    try_store_index_file(data, kBookmarkFile, head + std::to_string(tail.size));
  }
}

}  // namespace runwax::receipt
