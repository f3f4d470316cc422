#include "runwax/changes/differ.hpp"

#include <sys/prctl.h>

#include "runwax/cell/cell.hpp"
#include "runwax/changes/patch.hpp"
#include "runwax/changes/set_files.hpp"

namespace runwax::changes {
namespace {

// The second saves the changes while the run goes on. Each is the other's spare: once it has
// threads, the supervisor could not safely fork one that goes on without an exec.
constexpr size_t kDiffers = 2;
// Room for every secret's name, and for as many protected paths as a receipt takes.
constexpr size_t kMaxTakenBytes = size_t{256} << 10;
// Far more than any view needs, since a differ that is given up costs the run its work.
constexpr std::chrono::hours kLeastTime{1};
constexpr uint64_t kBytesForEachSecond = uint64_t{64} << 10;
constexpr uint64_t kMostBytesTimed = uint64_t{1} << 40;
constexpr std::chrono::minutes kTimeToSave{1};
constexpr std::chrono::seconds kUsualTimeToSave{8};

// It comes with the descriptors of `TakeFiles`, or with that of the file to pack into.
struct TakeOrder {
  static constexpr int kVersion = 1;

  int view = -1;
  TakeBounds bounds;
  json::IfSet<PackOrder> pack;  // in place of those
};

// A library that cannot work in the cell must fail now, and not when the work is done.
void rehearse() {
  write_file_patch("file", {}, {Mode::kFile, Content::of_text("line\n")}, [](std::string_view) {});
}

}  // namespace

Differ::Differ(Inputs inputs, const LastingHome& home, uint64_t max_bytes, Secrets secrets)
    : inputs_(std::move(inputs)), home_(home), max_bytes_(max_bytes), secrets_(secrets) {
  std::vector<int> kept;
  for (const auto& [view, input] : inputs_) {
    kept.insert(kept.end(), {view, input->store.get()});
  }
  if (home_.directory) {
    kept.push_back(home_.directory.get());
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
  if (home_.directory) {
    bounds.trees.push_back(home_.directory.get());
  }
  cell::enter(bounds);
  if (!inputs_.empty()) {
    rehearse();
  }
  cell::reply(true);
  cell::serve([this](const std::string& order, std::span<const sys::Fd> fds) {
    const auto [view, limits, pack] = json::deserialize<TakeOrder>("the order", order);
    if (pack) {
      const PackBounds wanted{
          pack->cache ? std::vector{home_.caches.at(*pack->cache).path} : home_.keep, pack->room,
          /*whole_or_nothing=*/pack->cache.has_value(), pack->unless};
      return cell::reply(pack_home(home_.directory.get(), wanted, secrets_, fds[0].get()));
    }
    cell::reply(take_changes(*inputs_.at(view), view, limits,
                             {fds[0].get(), fds[1].get(), fds[2].get()}, secrets_));
  });
}

void Differ::await_ready() {
  for (cell::Helper& process : processes_) {
    sys::with_context("start the differ, which `retain` needs", [&] { process.await_ready(); });
  }
}

Taken Differ::take(int view, const TakeFiles& files, uint64_t least_room) {
  for (TakeBounds bounds{max_bytes_};;) {
    try {
      return ask(view, files, bounds);
    } catch (const sys::Error& error) {
      if (!is_out_of_room(error)) {
        throw;
      }
      empty_file(files.patch);
      bounds.room = std::min(room_beside(files.patch), bounds.room / 4);
      if (bounds.room < least_room) {
        throw;
      }
    }
  }
}

Taken Differ::take_live(int view, const TakeFiles& files, uint64_t room,
                        const std::function<void()>& overdue) {
  return ask(view, files, {max_bytes_, room, /*is_live=*/true}, overdue);
}

Packed Differ::pack(const PackOrder& order, int file) {
  while (!processes_.empty()) {
    cell::Helper& process = processes_.back();
    empty_file(file);
    process.send(TakeOrder{.pack = order}, std::array{file});
    try {
      return process.receive<Packed>(processes_.size() > 1 ? kTimeToSave : kLeastTime, PIPE_BUF);
    } catch (const sys::Error&) {
      if (!process.is_lost()) {
        throw;
      }
      processes_.pop_back();
    }
  }
  sys::fail("the differ has ended");
}

// The last one that is left is never given up for the sake of a save.
std::chrono::seconds Differ::time_for(int view, const TakeBounds& bounds) const {
  const uint64_t bytes = inputs_.at(view)->bytes + std::min(max_bytes_, kMostBytesTimed);
  return bounds.is_live && processes_.size() > 1
             ? std::chrono::seconds(kTimeToSave)
             : kLeastTime + std::chrono::seconds(bytes / kBytesForEachSecond);
}

Taken Differ::ask(int view, const TakeFiles& files, const TakeBounds& bounds,
                  const std::function<void()>& overdue) {
  std::string failure = "it has ended";
  while (!processes_.empty()) {
    const auto process = bounds.is_live ? std::prev(processes_.end()) : processes_.begin();
    empty_file(files.patch);
    empty_file(files.originals);
    process->send(TakeOrder{view, bounds}, std::array{files.listing, files.patch, files.originals});
    if (overdue && !process->replies_by(sys::Clock::now() + kUsualTimeToSave)) {
      overdue();
    }
    try {
      const auto taken = process->receive<Taken>(time_for(view, bounds), kMaxTakenBytes);
      require_known(secrets_, taken.secrets);
      if (!taken.has_originals) {
        empty_file(files.originals);  // the disk is full, and the exit receipt needs the room
      }
      return taken;
    } catch (const sys::Error& error) {
      // Any other failure of the end is worth the spare's try.
      if (!process->is_lost() &&
          (bounds.is_live || is_out_of_room(error) || processes_.size() == 1)) {
        throw sys::Error(fmt::format("the differ: {}", error.what()), error.code());
      }
      failure = error.what();
      processes_.erase(process);
    }
  }
  sys::fail("the differ: {}", failure);
}

}  // namespace runwax::changes
