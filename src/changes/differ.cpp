#include "runwax/changes/differ.hpp"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/vfs.h>

#include "runwax/cell/cell.hpp"
#include "runwax/changes/patch.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::changes {
namespace {

// The second saves the changes while the run goes on, and is a spare at the end: once it has
// threads, the supervisor could not replace one that was killed.
constexpr size_t kDiffers = 2;
// Room for every secret's name, and for as many protected paths as a receipt takes.
constexpr size_t kMaxTakenBytes = size_t{256} << 10;
constexpr size_t kMaxOrderBytes = 256;
// Far more than any view needs, since a differ that is given up costs the run its work.
constexpr std::chrono::hours kLeastTime{1};
constexpr uint64_t kBytesForEachSecond = uint64_t{64} << 10;
constexpr uint64_t kMostBytesTimed = uint64_t{1} << 40;
constexpr std::chrono::minutes kTimeToSave{1};
constexpr uint64_t kRoomForReceipts = uint64_t{256} << 10;

// It comes with the descriptors of `TakeFiles`.
struct TakeOrder {
  static constexpr int kVersion = 1;

  int view = -1;
  TakeBounds bounds;
};

// A library that cannot work in the cell must fail now, and not when the work is done.
void rehearse() {
  write_file_patch("file", {}, {Mode::kFile, Content::of_text("line\n")}, [](std::string_view) {});
}

void empty_file(int file) {
  sys::check(::ftruncate(file, 0), "empty a change set");
  sys::check(::lseek(file, 0, SEEK_SET), "empty a change set");
}

}  // namespace

struct Differ::Answer {
  json::IfSet<Taken> taken;
  std::string failure;
  bool is_out_of_room = false;
};

uint64_t room_beside(int file) {
  struct statfs status{};
  sys::check(::fstatfs(file, &status), "measure the data directory's disk");
  const uint64_t free = status.f_bavail * static_cast<uint64_t>(status.f_bsize);
  // A binary file grows by a quarter in a patch.
  return (free - std::min(free, kRoomForReceipts)) / 3 * 2;
}

Differ::Differ(Inputs inputs, uint64_t max_bytes, Secrets secrets)
    : inputs_(std::move(inputs)), max_bytes_(max_bytes), secrets_(secrets) {
  std::vector<int> kept;
  for (const auto& [view, input] : inputs_) {
    kept.insert(kept.end(), {view, input->store.get()});
  }
  while (!kept.empty() && processes_.size() < kDiffers) {
    processes_.emplace_back(kept, [this] { serve(); });
  }
}

// This alone runs in the differ.
void Differ::serve() const {
  ::prctl(PR_SET_NAME, "runwax-differ");
  cell::Cell bounds{.readable = {"/proc/self/fd"}, .reads_any_file = true};  // for `sys::fd_path`
  for (const auto& [view, input] : inputs_) {
    bounds.trees.push_back(view);
  }
  cell::enter(bounds);
  rehearse();
  cell::reply(true);
  for (sys::Received order;
       !(order = sys::receive_with_fds(STDIN_FILENO, kMaxOrderBytes)).bytes.empty();) {
    const auto [view, limits] = json::deserialize<TakeOrder>("the order", order.bytes);
    Answer answer;
    try {
      answer.taken = take_changes(
          *inputs_.at(view), view, limits,
          {order.fds.at(0).get(), order.fds.at(1).get(), order.fds.at(2).get()}, secrets_);
    } catch (const sys::Error& error) {
      answer = {{}, error.what(), error.code() == ENOSPC || error.code() == EDQUOT};
    }
    ::malloc_trim(0);
    cell::reply(answer);
  }
}

void Differ::await_ready() {
  for (cell::Helper& process : processes_) {
    sys::with_context("start the differ, which `retain` needs", [&] { process.await_ready(); });
  }
}

Taken Differ::take(int view, const TakeFiles& files) {
  TakeBounds bounds{max_bytes_};
  std::string failure = "it has ended";
  while (!processes_.empty()) {
    try {
      const Answer answer = ask(processes_.front(), view, files, bounds);
      if (answer.taken) {
        return *answer.taken;
      }
      failure = answer.failure;
      if (answer.is_out_of_room) {
        empty_file(files.patch);
        bounds.room = std::min(room_beside(files.patch), bounds.room / 4);
        if (bounds.room == 0) {
          break;
        }
        continue;
      }
    } catch (const sys::Error& error) {
      failure = error.what();
    }
    processes_.pop_front();
  }
  sys::fail("the differ: {}", failure);
}

Taken Differ::take_live(int view, const TakeFiles& files, uint64_t room) {
  Answer answer{.failure = "it has ended"};
  try {
    if (processes_.size() == kDiffers) {
      answer = ask(processes_.back(), view, files, {max_bytes_, room, /*is_live=*/true});
    }
  } catch (const sys::Error&) {
    processes_.pop_back();
  }
  if (!answer.taken) {
    sys::fail("the differ: {}", answer.failure);
  }
  return *answer.taken;
}

Differ::Answer Differ::ask(cell::Helper& process, int view, const TakeFiles& files,
                           const TakeBounds& bounds) const {
  empty_file(files.patch);
  empty_file(files.originals);
  const uint64_t bytes = inputs_.at(view)->bytes + std::min(max_bytes_, kMostBytesTimed);
  process.send(TakeOrder{view, bounds}, std::array{files.listing, files.patch, files.originals});
  auto answer = process.receive<Answer>(
      bounds.is_live ? kTimeToSave : kLeastTime + std::chrono::seconds(bytes / kBytesForEachSecond),
      kMaxTakenBytes);
  answer.failure = sys::printable(answer.failure);
  if (answer.taken) {
    require_known(secrets_, answer.taken->secrets);
  }
  if (answer.taken && !answer.taken->has_originals) {
    empty_file(files.originals);  // the disk is full, and the exit receipt needs the room
  }
  return answer;
}

}  // namespace runwax::changes
