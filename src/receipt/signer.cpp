#include "runwax/receipt/signer.hpp"

#include "runwax/receipt/key_files.hpp"
#include "runwax/receipt/signer_messages.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/socket.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::receipt {
namespace {

using namespace std::chrono_literals;

// How long the signer has to answer, and then its replacement, which a busy machine must not fail.
constexpr std::array kAnswerTimes{2s, 20s};
// Long enough for a file server that holds the key to come back.
constexpr std::array<std::chrono::seconds, 2> kPatientAnswerTimes{2s, 1h};

SignerReply unless_failed(SignerReply reply) {
  if (reply.refusal) {
    throw Refusal(*reply.refusal);
  }
  if (reply.error) {
    throw sys::Error(*reply.error);
  }
  return reply;
}

PublicKey key_in(const SignerReply& reply) {
  if (!reply.key) {
    sys::fail("the signer named no key");
  }
  return *reply.key;
}

}  // namespace

void Signer::require_time_left() const {
  if (limit_ && sys::Clock::now() >= *limit_) {
    throw Refusal(code::kSignerFailed, "the signer is slow, and this call does not wait for it",
                  "run `runwax check`, which does", "the signer failed");
  }
}

void Signer::start() {
  auto [ours, theirs] = sys::make_socket_pair();
  const std::string path = sys::helper_path("runwax-signer");
  const pid_t pid =
      sys::spawn({path, {path}, std::vector<std::string>{}, "", "/"}, theirs.get(), theirs.get());
  process_ = sys::open_pidfd(pid);
  socket_ = std::move(ours);
}

void Signer::start_early() {
  try {
    if (!socket_) {
      start();
    }
  } catch (const sys::Error& error) {
    sys::log_debug(error.what());
  }
}

void Signer::stop() noexcept {
  socket_.reset();
  sys::discard_process(std::move(process_));
}

void Signer::disown() {
  socket_.reset();
  process_.reset();
}

SignerReply Signer::await_reply(sys::Deadline deadline, const Overdue& overdue) {
  if (overdue.at && sys::first_readable({socket_.get()}, sys::sooner(overdue.at, deadline)) < 0) {
    overdue.then();
  }
  if (sys::first_readable({socket_.get()}, deadline) < 0) {
    sys::fail("it did not answer in time");
  }
  std::string reply = sys::receive_with_fds(socket_.get(), kMaxSignerMessage).bytes;
  if (reply.empty()) {
    sys::fail("it died");
  }
  return json::deserialize<SignerReply>("its answer", std::move(reply));
}

SignerReply Signer::exchange(const std::string& request, const std::vector<int>& fds,
                             sys::Deadline deadline, const Overdue& overdue) {
  if (!socket_) {
    start();
  }
  sys::send_with_fds(socket_.get(), request, fds);
  SignerReply reply = await_reply(deadline, overdue);
  if (!reply.runs_command) {
    return reply;
  }
  if (limit_ && sys::first_readable({socket_.get()}, limit_) < 0) {
    // Only the program itself can end all that the command has started.
    socket_.reset();
    sys::wait_readable(process_.get(), kAnswerTimes.front());
    sys::fail("its time is over");
  }
  return await_reply(sys::Clock::now() + kTimeForCommand + kAnswerTimes.back(), overdue);
}

SignerReply Signer::ask(const Config& config, SignerRequest request, std::vector<int> fds,
                        const Overdue& overdue) {
  request.config_path = config.path();
  request.knows_commands = true;
  fds.insert(fds.begin(), config.fd());
  std::string failure;
  for (const auto time : overdue.risks_work ? kPatientAnswerTimes : kAnswerTimes) {
    // A key to import may come through a pipe, from a program that first asks for a passphrase.
    const auto deadline =
        request.task == SignerTask::kEnsure ? sys::Deadline() : sys::Clock::now() + time;
    SignerReply reply;
    try {
      reply = exchange(json::serialize(request), fds, deadline, overdue);
    } catch (const sys::Error& error) {
      failure = error.what();
      const bool was_cut_off = process_ && !socket_;
      stop();
      if (was_cut_off) {
        require_time_left();
      }
      continue;
    }
    return unless_failed(std::move(reply));
  }
  throw Refusal(code::kJournalUnusable,
                fmt::format("no receipt can be signed: runwax-signer failed: {}", failure),
                "install runwax again, or see what holds that program up", "the signer failed");
}

KeySetup Signer::ensure_key(const Config& config, const std::optional<PublicKey>& expected,
                            const std::string& import_path) {
  const sys::Fd lock = lock_key_files(config);
  // Only its place, which /dev/stdin and the like have in this process alone.
  const sys::Fd place =
      import_path.empty() ? sys::Fd() : sys::open_file(AT_FDCWD, import_path, O_PATH);
  const SignerReply reply =
      ask(config, {SignerTask::kEnsure, expected, import_path},
          place ? std::vector{lock.get(), place.get()} : std::vector{lock.get()});
  return {key_in(reply), reply.made_signing_key, reply.made_public_key};
}

PublicKey Signer::check_key(const Config& config, const std::optional<PublicKey>& expected) {
  return key_in(ask(config, {SignerTask::kCheck, expected}));
}

std::string Signer::sign(const Config& config, const PublicKey& key, std::string_view message,
                         const Overdue& overdue) {
  const sys::Fd bytes = sys::make_memory_file(message);
  return ask(config, {SignerTask::kSign, key}, {bytes.get()}, overdue).signature;
}

void Signer::try_out(const Config& config, const OutsideSigner& outside) {
  const sys::Fd note = sys::make_memory_file(json::serialize(outside));
  ask(config, {SignerTask::kTryOut}, {note.get()});
}

PublicKey Signer::stage_key(const Config& config, int lock) {
  return key_in(ask(config, {SignerTask::kStage}, {lock}));
}

std::string Signer::sign_with_staged(const Config& config, std::string_view message,
                                     const Overdue& overdue) {
  const sys::Fd bytes = sys::make_memory_file(message);
  return ask(config, {SignerTask::kSignStaged}, {bytes.get()}, overdue).signature;
}

PublicKey Signer::settle_key(const Config& config, const std::optional<PublicKey>& expected,
                             int lock) {
  return key_in(ask(config, {SignerTask::kSettle, expected}, {lock}));
}

}  // namespace runwax::receipt
