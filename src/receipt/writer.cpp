#include <sys/file.h>

#include <algorithm>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/key_files.hpp"
#include "runwax/sys/time.hpp"

namespace runwax::receipt {
namespace {

constexpr std::chrono::milliseconds kFirstPatience{100};
constexpr std::chrono::minutes kLongestPatience{2};

// Outside the lock, a key may seem wrong or missing only because a rotation is under way or was
// cut short.
void rethrow_unless_of_key(const Refusal& refusal) {
  if (refusal.reason_code() != code::kKeyInvalid && refusal.reason_code() != code::kNotSetUp) {
    throw Refusal(refusal);
  }
}

Envelope draft_after(const std::optional<Anchor>& last, const PublicKey& key, Event event,
                     const std::vector<Subject>& subjects, const json::Value& fields) {
  json::Value predicate = json::encode(ChainKeys{
      event, last ? last->sequence + 1 : 1, last ? std::optional(last->digest) : std::nullopt,
      sys::format_time(std::chrono::system_clock::now()), key});
  for (size_t index = 0; index < fields.keys().size(); ++index) {
    predicate.add(fields.keys()[index], fields.items()[index]);
  }
  return Envelope::around(subjects, predicate);
}

std::string content_of(const std::vector<Subject>& subjects, const json::Value& fields) {
  return json::dump(json::encode(subjects)) + json::dump(fields);
}

}  // namespace

std::optional<PublicKey> journal_key(const site::PrivateDirectory& data) {
  try {
    return Segments::exist(data) ? Writer(data).next_key() : std::nullopt;
  } catch (const sys::Error& error) {
    refuse_journal(error);
  }
}

void refuse_journal(const sys::Error& failure) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&failure)) {
    throw Refusal(*refusal);
  }
  throw Refusal(code::kJournalUnusable, fmt::format("no receipt can be signed: {}", failure.what()),
                "make the data directory writable, with room to spare",
                "the journal cannot be written");
}

PublicKey present_key(const site::Directories& directories, Signer& signer) {
  const std::optional<PublicKey> expected = Writer(directories.data).next_key();
  try {
    return signer.check_key(directories.config, expected);
  } catch (const Refusal& refusal) {
    rethrow_unless_of_key(refusal);
  }
  return Writer(directories.data).settle_key(directories.config, signer);
}

void check_signing(const site::Directories& directories, Signer& signer) {
  try {
    present_key(directories, signer);
    Writer(directories.data).check_writable();
  } catch (const sys::Error& error) {
    refuse_journal(error);
  }
}

void check_signing(const site::Directories& directories) {
  Signer signer;
  check_signing(directories, signer);
}

Writer::Writer(const site::PrivateDirectory& data) : data_(&data), segments_(data) {
  lock();
}

void Writer::lock() {
  lock_ = segments_.lock_end();
  tail_ = segments_.find_tail();
  if (!tail_.damage.empty()) {
    throw Refusal(code::kJournalUnusable, tail_.damage,
                  "restore the file, or move the journal aside and run `runwax setup`",
                  "the journal is damaged");
  }
  segments_.mend(tail_);
}

uint64_t Writer::sequence() const {
  return tail_.last ? tail_.last->anchor.sequence : 0;
}

ReceiptStream Writer::from(uint64_t first) const {
  segments_.sync(tail_);
  return {segments_, tail_, first};
}

std::optional<PublicKey> Writer::next_key() const {
  return tail_.last ? std::optional(tail_.last->next_key()) : std::nullopt;
}

PublicKey Writer::settle_key(const site::PrivateDirectory& config, Signer& signer) const {
  // The old key may be replaced now, so the receipt that retires it must outlast a crash.
  segments_.sync(tail_);
  return signer.settle_key(config, next_key(), lock_.get());
}

Envelope Writer::draft(const PublicKey& key, Event event, const std::vector<Subject>& subjects,
                       const json::Value& fields) const {
  return draft_after(tail_.last ? std::optional(tail_.last->anchor) : std::nullopt, key, event,
                     subjects, fields);
}

void Writer::sign_unlocked(const site::PrivateDirectory& config, Signer& signer,
                           const PublicKey& key, Event event, Envelope envelope) {
  // A run with no exit receipt is lost, and its change sets with it.
  const Overdue overdue{sys::Clock::now() + patience_, [this] { turn_.reset(); },
                        /*risks_work=*/event == Event::kExit};
  const std::string message = envelope.signed_message();
  const auto began = sys::Clock::now();
  envelope.signatures.push_back(signer.sign(config, key, message, overdue));
  if (event == Event::kRotate) {
    envelope.signatures.push_back(signer.sign_with_staged(config, message, overdue));
  }
  signing_took_ = std::chrono::ceil<std::chrono::milliseconds>(sys::Clock::now() - began);
  const std::string line = envelope.line();
  const std::string place = fmt::format("the new {} receipt", event_name(event));
  if (line.size() > kMaxReceiptBytes) {
    sys::fail("{} is larger than the limit of {} bytes", place, kMaxReceiptBytes);
  }
  // Parsed first, since one line that cannot be read back would stop every later run.
  prepared_ = Receipt::parse(line, place);
}

void Writer::lock_in_turn() {
  if (!turn_) {
    turn_ = sys::open_directory(data_->fd(), ".");
    sys::lock_file(turn_.get(), LOCK_EX, data_->path());
  }
  lock();
}

bool Writer::follows_end(const Receipt& receipt) const {
  return tail_.last ? receipt.previous == tail_.last->anchor.digest : !receipt.previous;
}

bool Writer::find_queue(const site::PrivateDirectory& config) {
  lock_.reset();  // the config directory may be on a server that stalls
  if (!has_key_file(config, kOutsideSignerFile)) {
    return false;
  }
  queue_.emplace(segments_);
  lock();
  return true;
}

void Writer::wait_in_queue(const Signer& signer) {
  lock_.reset();
  turn_.reset();
  queue_->wait(signer.limit());
  signer.require_time_left();
  lock_in_turn();
}

Envelope Writer::draft_in_queue(Event event, const std::vector<Subject>& subjects,
                                const json::Value& fields) {
  Envelope envelope;
  queue_->join(fields["run"].text(), tail_.last->anchor, [&](const Anchor& last) {
    envelope = draft_after(last, tail_.last->next_key(), event, subjects, fields);
    return digest::of_bytes(envelope.payload);
  });
  queued_content_ = content_of(subjects, fields);
  return envelope;
}

void Writer::sign_and_lock(const site::PrivateDirectory& config, Signer& signer, Event event,
                           const std::function<Envelope(const PublicKey&)>& make_draft) {
  lock_.reset();
  bool doubts_key = false;
  try {
    const auto expected = next_key();
    const PublicKey key = expected ? *expected : signer.check_key(config, std::nullopt);
    sign_unlocked(config, signer, key, event, make_draft(key));
  } catch (const Refusal& refusal) {
    // A rotation has settled the key already, and no other can come between.
    if (event == Event::kRotate) {
      throw;
    }
    rethrow_unless_of_key(refusal);
    doubts_key = true;
  }
  lock_in_turn();
  if (doubts_key) {
    settle_key(config, signer);
  }
}

bool Writer::prepare(const site::PrivateDirectory& config, Signer& signer, Event event,
                     const std::vector<Subject>& subjects, const json::Value& fields) {
  if (!tail_.last) {
    queue_.reset();  // its receipts were removed meanwhile
  }
  // While a draft was in the queue, the receipts before it may have changed what it has to say.
  if (prepared_ && (!queue_ || queued_content_ == content_of(subjects, fields))) {
    if (follows_end(*prepared_)) {
      return true;
    }
    if (queue_ && queue_->is_worth_waiting(tail_.last->anchor, signing_took_)) {
      wait_in_queue(signer);
      return false;
    }
    patience_ = std::clamp<std::chrono::milliseconds>(2 * std::max(patience_, signing_took_),
                                                      kFirstPatience, kLongestPatience);
  }
  prepared_.reset();
  // No draft may follow a rotation's, since its key is not in force yet.
  if (!queue_ && tail_.last && event != Event::kRotate && find_queue(config)) {
    return false;
  }
  if (!queue_) {
    sign_and_lock(config, signer, event,
                  [&](const PublicKey& key) { return draft(key, event, subjects, fields); });
  } else if (queue_->has_draft_of(fields["run"].text(), tail_.last->anchor)) {
    wait_in_queue(signer);
  } else {
    signer.require_time_left();
    turn_.reset();
    Envelope envelope = draft_in_queue(event, subjects, fields);
    sign_and_lock(config, signer, event, [&](const PublicKey&) { return std::move(envelope); });
  }
  return false;
}

Anchor Writer::commit() {
  Receipt receipt = std::exchange(prepared_, std::nullopt).value();
  const std::string line = receipt.envelope.line();
  const Anchor anchor = receipt.anchor;
  segments_.append(tail_, std::move(receipt), line);
  queue_.reset();
  return anchor;
}

Anchor Writer::append(const site::PrivateDirectory& config, Signer& signer, Event event,
                      const std::vector<Subject>& subjects, const json::Value& fields) {
  while (!prepare(config, signer, event, subjects, fields)) {
  }
  return commit();
}

}  // namespace runwax::receipt
