#include "runwax/changes/home_keeper.hpp"

#include <fcntl.h>

#include <utility>

#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/backing.hpp"
#include "runwax/views/work.hpp"

namespace runwax::changes {
namespace {

// Enough for a long conversation. A save is made again every few seconds.
constexpr uint64_t kMostBytesSavedOfHome = uint64_t{64} << 20;

}  // namespace

void HomeKeeper::save() {
  if (home_.keep.empty()) {
    return;
  }
  const sys::Fd file = sys::make_memory_file();
  const Packed packed = differ_.pack(
      {.room = std::min(kMostBytesSavedOfHome, files_.room() / 4), .unless = saved_stamp_},
      file.get());
  // On a disk that has filled up, the earlier save is the better one.
  if (packed.written && kept_ && packed.written->omitted > kept_->omitted &&
      files_.room() / 4 < kMostBytesSavedOfHome) {
    sys::fail_with(ENOSPC, "save what is to be kept");
  }
  if (packed.written) {
    files_.save_kept(file.get());
    kept_ = packed.written;
    saved_stamp_ = packed.stamp;
  }
}

json::IfSet<receipt::Kept> HomeKeeper::store_kept(const Tell& tell) {
  if (home_.keep.empty()) {
    return {};
  }
  try {
    const sys::Fd file = files_.begin_kept();
    const Packed packed =
        differ_.pack({.room = std::min(home_.most_kept, files_.room())}, file.get());
    if (!packed.written || (kept_ && packed.written->omitted > kept_->omitted &&
                            packed.written->files < kept_->files)) {
      sys::fail_with(ENOSPC, "store all of it");
    }
    files_.finish_kept(file.get());
    kept_ = packed.written;
  } catch (const sys::Error& error) {
    files_.give_up_kept();
    tell(fmt::format("what the template keeps could not be stored{}: {}",
                     kept_ ? ", but for what was saved earlier" : "", error.what()));
  }
  if (kept_ && kept_->omitted > 0) {
    tell(fmt::format("{} could not be kept, for lack of room or for a secret in a name",
                     sys::counted(kept_->omitted, "file")));
  }
  return kept_;
}

// What the others leave, as they are stored now, so that the next run can begin with all of them.
uint64_t HomeKeeper::room_for(const LastingHome::Cache& cache) const {
  uint64_t room = home_.most_for_caches;
  for (const LastingHome::Cache& other : home_.caches) {
    if (&other == &cache || other.had_no_room) {
      continue;
    }
    if (const sys::Fd file = open_cache(data_, home_.project, other.name)) {
      room -= std::min<uint64_t>(room, sys::stat_fd(file.get()).st_size);
    }
  }
  // It must leave room for the work of other runs.
  return std::min(room, files_.room() / 2);
}

void HomeKeeper::store_caches(const Tell& tell) {
  for (size_t index = 0; index < home_.caches.size(); ++index) {
    const LastingHome::Cache& cache = home_.caches[index];
    if (cache.had_no_room) {
      continue;
    }
    try {
      const std::string name = sys::random_name();
      const views::ScratchDirectory scratch(data_, name);
      const sys::Fd file = sys::open_file(scratch.fd(), name, O_RDWR | O_CREAT | O_EXCL, 0600);
      const uint64_t room = room_for(cache);
      if (!differ_.pack({index, room, cache.stamp}, file.get()).written) {
        continue;
      }
      // The differ could only estimate the list of its entries.
      if (std::cmp_greater(sys::stat_fd(file.get()).st_size, room)) {
        sys::fail("it holds more than {}", views::describe_size(room));
      }
      replace_cache(data_, home_.project, cache.name, file.get());
    } catch (const sys::Error& error) {
      tell(fmt::format("the cache {} stays as it was: {}", sys::quoted(cache.path), error.what()));
    }
  }
}

}  // namespace runwax::changes
