#include "runwax/changes/differ.hpp"

#include <sys/prctl.h>

#include "runwax/cell/cell.hpp"
#include "runwax/changes/patch.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::changes {
namespace {

// One is a spare: once it has threads, the supervisor could not replace one that was killed.
constexpr size_t kDiffers = 2;
// Room for every secret's name, and for as many protected paths as a receipt takes.
constexpr size_t kMaxTakenBytes = size_t{256} << 10;
constexpr size_t kMaxOrderBytes = 256;
// Far more than any view needs, since a differ that is given up costs the run its work.
constexpr std::chrono::hours kLeastTime{1};
constexpr uint64_t kBytesForEachSecond = uint64_t{64} << 10;
constexpr uint64_t kMostBytesTimed = uint64_t{1} << 40;

// It comes with the descriptors of `TakeFiles`.
struct TakeOrder {
  static constexpr int kVersion = 1;

  int view = -1;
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
    const int view = json::deserialize<TakeOrder>("the order", order.bytes).view;
    cell::reply(take_changes(*inputs_.at(view), view, max_bytes_,
                             {order.fds.at(0).get(), order.fds.at(1).get(), order.fds.at(2).get()},
                             secrets_));
  }
}

void Differ::await_ready() {
  for (cell::Helper& process : processes_) {
    sys::with_context("start the differ, which `retain` needs", [&] { process.await_ready(); });
  }
}

Taken Differ::take(int view, const TakeFiles& files) {
  for (std::string failure = "it has ended";; processes_.pop_front()) {
    if (processes_.empty()) {
      sys::fail("the differ: {}", failure);
    }
    empty_file(files.patch);
    empty_file(files.originals);
    try {
      Taken taken = ask(processes_.front(), view, files);
      if (!taken.has_originals) {
        empty_file(files.originals);  // the disk is full, and the exit receipt needs the room
      }
      return taken;
    } catch (const sys::Error& error) {
      failure = error.what();
    }
  }
}

Taken Differ::ask(cell::Helper& process, int view, const TakeFiles& files) const {
  const uint64_t bytes = inputs_.at(view)->bytes + std::min(max_bytes_, kMostBytesTimed);
  process.send(TakeOrder{view}, std::array{files.listing, files.patch, files.originals});
  auto taken = process.receive<Taken>(
      kLeastTime + std::chrono::seconds(bytes / kBytesForEachSecond), kMaxTakenBytes);
  require_known(secrets_, taken.secrets);
  return taken;
}

}  // namespace runwax::changes
