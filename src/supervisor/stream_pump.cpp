#include "runwax/supervisor/stream_pump.hpp"

#include <fcntl.h>
#include <poll.h>

#include <mutex>
#include <thread>

#include "runwax/sys/error.hpp"
#include "runwax/sys/terminal.hpp"
#include "runwax/sys/text.hpp"
#include "warnings.hpp"

namespace runwax::supervisor {
namespace {

using Input = policy::Stdin::Kind;

constexpr size_t kChunkBytes = size_t{64} << 10;
// More than a pipe holds, unless its writer is privileged.
constexpr size_t kMaxRestBytes = size_t{4} << 20;
// A stream that has carried this much gets pipes of this size, and is spliced.
constexpr size_t kBulkPipeBytes = size_t{1} << 20;
// Output that pauses this long within what may be a secret is taken for a prompt or an echo.
constexpr std::chrono::milliseconds kTimeForRestOfSecret{20};

// Not zeroed, so that an idle stream costs no memory.
using Chunk = std::array<char, kChunkBytes>;

void stop_blocking(const sys::Fd& end) {
  if (end) {
    sys::check(::fcntl(end.get(), F_SETFL, O_NONBLOCK), "prepare the relay");
  }
}

// False, with errno set, on failure; EPIPE also if `abort` is readable while the write must wait.
bool write_fully(int fd, std::string_view bytes, int abort = -1) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {
      std::array<pollfd, 2> watched{{{fd, POLLOUT, 0}, {abort, POLLIN, 0}}};
      ::poll(watched.data(), watched.size(), -1);
      if (watched[1].revents != 0 || (watched[0].revents & (POLLHUP | POLLERR)) != 0) {
        errno = EPIPE;
        return false;
      }
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

// A thread adds to it that may outlast the run.
struct InputHash {
  std::mutex mutex;
  digest::Hasher hasher;
};

void copy_input(int from, int to, int stopped, InputHash& hash, Activity& activity) {
  const auto chunk = std::make_unique_for_overwrite<Chunk>();
  while (sys::first_readable({stopped, from}) == from) {
    const ssize_t count = ::read(from, chunk->data(), chunk->size());
    if (count < 0 && errno == EAGAIN) {
      continue;
    }
    if (count <= 0) {
      return;
    }
    activity.note();
    const std::string_view bytes(chunk->data(), static_cast<size_t>(count));
    {
      // First, so that the workload never reads a byte that the digest lacks.
      const std::scoped_lock lock(hash.mutex);
      hash.hasher.update(bytes);
    }
    if (!write_fully(to, bytes, stopped)) {
      return;
    }
  }
}

void feed_input(const policy::Stdin& strategy, int from, int to, int stopped, InputHash& hash,
                Activity& activity) {
  if (strategy.kind == Input::kInherit) {
    copy_input(from, to, stopped, hash, activity);
  } else if (strategy.kind == Input::kYes || strategy.kind == Input::kNo) {
    std::string answers;
    while (answers.size() < PIPE_BUF) {
      answers += strategy.kind == Input::kYes ? "y\n" : "n\n";
    }
    while (write_fully(to, answers, stopped)) {
    }
  } else if (!strategy.lines.empty()) {
    write_fully(to, sys::join(strategy.lines, "\n") + "\n", stopped);
  }
}

std::string as_lines(std::string_view note, bool terminal) {
  std::string lines;
  for (const std::string_view line : sys::split(note, '\n')) {
    lines += fmt::format(fmt::runtime(terminal ? "\r\nrunwax: {}\r\n" : "runwax: {}\n"),
                         sys::printable(line));
  }
  return lines;
}

// One of the workload's two output streams.
struct Outlet {
  Outlet() = default;
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  // Without a delivery, its own thread is the last to let go of it.
  ~Outlet() {
    if (thread.joinable()) {
      thread.detach();
    }
  }

  void note_loss(int fd) {
    if (const int code = errno; !sys::means_hangup(code, fd)) {
      loss = code;
    }
  }

  bool give(std::string_view bytes) {
    if (notices) {
      notices->follow(bytes);
    }
    const bool delivered = write_fully(to.get(), bytes);
    if (!delivered) {
      note_loss(to.get());
    }
    return delivered;
  }

  // What is within the limit; empty if there is nothing now. Nothing once the stream has ended.
  std::optional<std::string_view> take(OutputCounter& counter, Chunk& chunk) {
    const ssize_t count = ::read(from.get(), chunk.data(), chunk.size());
    if (count < 0 && errno == EAGAIN) {
      return "";
    }
    if (count < 0) {
      note_loss(from.get());
    }
    const size_t admitted = count > 0 ? counter.admit(static_cast<size_t>(count)) : 0;
    return admitted > 0 ? std::optional(std::string_view(chunk.data(), admitted)) : std::nullopt;
  }

  // Returns when it meets anything but data, which `pump` then meets again.
  void splice_bulk(OutputCounter& counter, Activity& activity, int stopped) {
    if (::fcntl(to.get(), F_GETPIPE_SZ) < 0 || ::fcntl(from.get(), F_GETPIPE_SZ) < 0) {
      return;
    }
    for (const int pipe : {from.get(), to.get()}) {
      ::fcntl(pipe, F_SETPIPE_SZ, kBulkPipeBytes);  // smaller ones only cost time
    }
    for (std::unique_lock lock(reading); !is_stopped; lock.lock()) {
      const ssize_t count = counter.splice(from.get(), to.get());
      if (count == 0 || (count < 0 && errno != EAGAIN)) {
        return;
      }
      lock.unlock();
      if (count > 0) {
        activity.note();
      } else if (sys::first_readable({stopped, from.get()}) == from.get()) {
        std::array<pollfd, 2> watched{{{to.get(), POLLOUT, 0}, {stopped, POLLIN, 0}}};
        activity.begin_delivery();
        ::poll(watched.data(), watched.size(), -1);
        activity.end_delivery();
      }
    }
  }

  // Passes on what there is, with the lock released meanwhile. False if nobody reads it.
  bool pass_on(std::string_view bytes, Activity& activity, std::unique_lock<std::mutex>& lock) {
    lock.unlock();
    activity.begin_delivery();
    const bool delivered = give(bytes);
    activity.end_delivery();
    lock.lock();
    if (!delivered) {
      // The workload is to learn that nobody reads, as it would without us.
      from.reset();
    }
    return delivered;
  }

  // They are no output of the workload's, so they count as neither that nor activity.
  void show_notices(std::unique_lock<std::mutex>& lock) {
    if (const std::string bytes = notices ? notices->take(from.get()) : ""; !bytes.empty()) {
      lock.unlock();
      write_fully(to.get(), bytes);
      lock.lock();
    }
  }

  // False if the stream paused instead, while the masker holds bytes that it could let go.
  bool await_output(int stopped, std::unique_lock<std::mutex>& lock) const {
    const bool is_holding = masker && masker->can_relent();
    lock.unlock();
    sys::Deadline until = notices ? notices->next_look() : sys::Deadline();
    if (is_holding) {
      until = sys::Clock::now() + kTimeForRestOfSecret;
    }
    const int woken =
        sys::first_readable({from.get(), stopped, notices ? notices->fd() : -1}, until);
    lock.lock();
    return woken >= 0 || !is_holding;
  }

  void pump(OutputCounter& counter, Activity& activity, int stopped) {
    const auto chunk = std::make_unique_for_overwrite<Chunk>();
    size_t carried = 0;
    for (std::unique_lock lock(reading); !is_stopped;) {
      const auto bytes = take(counter, *chunk);
      if (!bytes) {
        if (loss != 0) {
          from.reset();
        }
        if (masker) {
          pass_on(masker->finish(), activity, lock);
        }
        return;
      }
      if (bytes->empty()) {
        show_notices(lock);
        if (!await_output(stopped, lock) && masker && !pass_on(masker->relent(), activity, lock)) {
          return;
        }
        continue;
      }
      if (!(masker ? pass_on(masker->feed(*bytes), activity, lock)
                   : pass_on(*bytes, activity, lock))) {
        return;
      }
      show_notices(lock);
      const size_t before = std::exchange(carried, carried + bytes->size());
      if (!masker && before < kBulkPipeBytes && carried >= kBulkPipeBytes) {
        lock.unlock();
        splice_bulk(counter, activity, stopped);
        lock.lock();
      }
    }
  }

  void stop(OutputCounter& counter) {
    const std::scoped_lock lock(reading);
    is_stopped = true;
    const auto chunk = std::make_unique_for_overwrite<Chunk>();
    std::string taken;
    while (from && taken.size() < kMaxRestBytes) {
      const std::string_view bytes = take(counter, *chunk).value_or("");
      if (bytes.empty()) {
        break;
      }
      taken += bytes;
    }
    rest += masker ? masker->finish(taken) : taken;
  }

  void finish() {
    if (thread.joinable()) {
      thread.join();
    }
    give(rest);
    if (notices) {
      give(notices->take_rest(/*more_follows=*/!last_words.empty()));
    }
    give(last_words);
    from.reset();
  }

  sys::Fd from;
  sys::Fd to;
  std::mutex reading;
  std::optional<masking::Masker> masker;  // empty in a run without secrets
  bool is_stopped = false;
  std::atomic<int> loss = 0;       // the errno that cost part of the output
  std::optional<Notices> notices;  // empty unless it is stderr, and that a terminal
  std::string rest;
  std::string last_words;  // our own
  std::thread thread;
};

}  // namespace

uint64_t OutputCounter::count(uint64_t bytes) {
  const uint64_t before = offered_.fetch_add(bytes);
  if (const uint64_t mark = warning_mark(*policy::Limit("output").row, limit_);
      before < mark && before + bytes >= mark) {
    nearing_.raise();
  }
  return before;
}

size_t OutputCounter::admit(size_t bytes) {
  const std::scoped_lock lock(counting_);
  const uint64_t before = count(bytes);
  const uint64_t place = before < limit_ ? limit_ - before : 0;
  if (bytes > place) {
    overflow_.raise();
  }
  return std::min<uint64_t>(bytes, place);
}

ssize_t OutputCounter::splice(int from, int to) {
  const std::scoped_lock lock(counting_);
  const size_t place = std::min<uint64_t>(limit_ - admitted(), kBulkPipeBytes);
  const ssize_t moved = ::splice(from, nullptr, to, nullptr, place, SPLICE_F_NONBLOCK);
  if (moved > 0) {
    count(static_cast<uint64_t>(moved));
  }
  return moved;
}

void Activity::end_delivery() {
  note();
  --deliveries_;
}

sys::Clock::time_point Activity::last() const {
  return deliveries_ > 0 ? sys::Clock::now() : last_.load();
}

struct StreamPump::Shared {
  Shared(OutputCounter& run_meter, const masking::SecretTexts& run_secrets)
      : counter(run_meter), secrets(run_secrets) {}

  OutputCounter& counter;
  const masking::SecretTexts& secrets;
  Activity activity;
  sys::Fd input_from;
  sys::Fd input_to;
  InputHash input_hash;
  std::array<Outlet, 2> outlets;  // the second is unused if the two streams are one
  sys::Fd terminal;
  std::atomic<bool> is_stopped = false;
  sys::Flag stopped;
  sys::Flag delivered;
};

StreamPump::StreamPump(Streams streams, OutputCounter& counter, const masking::SecretTexts& secrets)
    : shared_(std::make_shared<Shared>(counter, secrets)) {
  for (const sys::Fd& end : streams.workload) {
    stop_blocking(end);
  }
  shared_->terminal = std::move(streams.terminal);
  shared_->input_from = std::move(streams.engine[STDIN_FILENO]);
  shared_->input_to = std::move(streams.workload[STDIN_FILENO]);
  for (size_t stream = STDOUT_FILENO; Outlet& outlet : shared_->outlets) {
    outlet.from = std::move(streams.workload.at(stream));
    outlet.to = std::move(streams.engine.at(stream++));
    if (!secrets.empty()) {
      outlet.masker.emplace(secrets);
    }
    const bool is_errors = stream > STDERR_FILENO || !streams.engine[STDERR_FILENO];
    if (outlet.from && is_errors && ::isatty(outlet.to.get()) == 1) {
      outlet.notices.emplace();
    }
    if (outlet.from) {
      outlet.thread = std::thread([shared = shared_, &outlet] {
        outlet.pump(shared->counter, shared->activity, shared->stopped.fd());
      });
    }
  }
}

void StreamPump::start_input(const policy::Stdin& strategy) {
  std::thread([shared = shared_, strategy, from = std::move(shared_->input_from),
               to = std::move(shared_->input_to)] {
    feed_input(strategy, from.get(), to.get(), shared->stopped.fd(), shared->input_hash,
               shared->activity);
  }).detach();
}

void StreamPump::copy_window_size() {
  Outlet& terminal = shared_->outlets[0];
  const std::scoped_lock lock(terminal.reading);
  sys::copy_window_size(terminal.to.get(), terminal.from.get());
}

Activity& StreamPump::activity() {
  return shared_->activity;
}

Notices* StreamPump::notices() {
  for (Outlet& outlet : shared_->outlets) {
    if (outlet.notices) {
      return &*outlet.notices;
    }
  }
  return nullptr;
}

digest::Digest StreamPump::input_digest() {
  const std::scoped_lock lock(shared_->input_hash.mutex);
  return shared_->input_hash.hasher.finish();
}

void StreamPump::say(const std::string& note) {
  // A program may own the screen.
  if (Notices* const board = notices(); board != nullptr && !shared_->is_stopped) {
    const std::string masked = masking::Masker(shared_->secrets).finish(note);
    for (const std::string_view part : sys::split(masked, '\n')) {
      const std::string line(part);
      board->post({line, [text = line] { return text; }, line});
    }
    return;
  }
  const Outlet& errors = shared_->outlets[shared_->outlets[1].to ? 1 : 0];
  std::thread([to = sys::duplicate(errors.to.get()),
               lines = as_lines(masking::Masker(shared_->secrets).finish(note),
                                static_cast<bool>(shared_->terminal))] {
    write_fully(to.get(), lines);
  }).detach();
}

void StreamPump::stop() {
  for (Outlet& outlet : shared_->outlets) {
    outlet.stop(shared_->counter);
  }
  shared_->is_stopped = true;
  shared_->stopped.raise();
  // Nobody reads the keys now, so Ctrl-C must reach the guard as a signal.
  if (const int engine = shared_->outlets[0].to.get(); shared_->terminal && engine >= 0) {
    sys::let_keys_signal(engine);
  }
}

int StreamPump::deliver(const std::string& note) {
  const bool terminal = static_cast<bool>(std::exchange(shared_->terminal, {}));
  Outlet& errors = shared_->outlets[shared_->outlets[1].to ? 1 : 0];
  errors.last_words = as_lines(masking::Masker(shared_->secrets).finish(note), terminal);
  shared_->input_from.reset();
  std::thread([shared = shared_, &errors, terminal] {
    // Each on its own, so that the note is not held up behind a stdout that nobody reads.
    const auto finish = [&errors](Outlet& outlet) {
      outlet.finish();
      if (&outlet != &errors) {
        outlet.to.reset();
      }
    };
    std::thread first(finish, std::ref(shared->outlets[0]));
    finish(shared->outlets[1]);
    first.join();
    if (const int loss = std::max<int>(shared->outlets[0].loss, shared->outlets[1].loss)) {
      errors.give(as_lines("part of the output is lost: " + sys::describe_errno(loss), terminal));
    }
    errors.to.reset();
    shared->delivered.raise();
  }).detach();
  return shared_->delivered.fd();
}

}  // namespace runwax::supervisor
