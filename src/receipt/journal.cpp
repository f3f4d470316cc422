#include "runwax/receipt/journal.hpp"

#include <sys/file.h>

#include <algorithm>
#include <tuple>

#include "runwax/receipt/key_files.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/time.hpp"

namespace runwax::receipt {

bool start_journal(const site::PrivateDirectory& data) {
  return Segments::create(data);
}

void refuse_journal(const sys::Error& failure) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&failure)) {
    throw Refusal(*refusal);
  }
  throw Refusal(code::kJournalUnusable, fmt::format("no receipt can be signed: {}", failure.what()),
                "make the data directory writable, with room to spare",
                "the journal cannot be written");
}

void check_signing(const site::Directories& directories) {
  try {
    const Writer journal(directories.data);
    std::ignore = journal.signing_key(directories.config);
    journal.check_writable();
  } catch (const sys::Error& error) {
    refuse_journal(error);
  }
}

void mend_journal(const Segments& segments) {
  const sys::Fd lock = segments.lock_end();
  Tail tail = segments.find_tail();
  segments.mend(tail);
}

ReceiptStream::ReceiptStream(const Segments& segments, const Tail& tail, uint64_t first)
    : segments_(&segments), unread_(segments.list(first)), last_size_(tail.size), first_(first) {
  std::erase_if(unread_, [&](uint64_t segment) { return segment > tail.segment; });
  std::reverse(unread_.begin(), unread_.end());
}

std::optional<Receipt> ReceiptStream::parse_next_line() {
  while (true) {
    if (lines_) {
      if (const auto line = lines_->next()) {
        return Receipt::parse(*line, lines_->place());
      }
    }
    if (unread_.empty()) {
      return std::nullopt;
    }
    const uint64_t segment = unread_.back();
    unread_.pop_back();
    lines_ = segments_->read(segment, unread_.empty() ? std::optional(last_size_) : std::nullopt);
  }
}

// Damage on the way counts only if it may have taken a receipt that was asked for.
std::optional<Receipt> ReceiptStream::skip_to_first() {
  const uint64_t first = std::exchange(first_, 0);
  std::string damage;
  while (true) {
    std::optional<Receipt> receipt;
    try {
      receipt = parse_next_line();
    } catch (const sys::Error& error) {
      damage = error.what();
      continue;
    }
    if (receipt && receipt->anchor.sequence <= first) {
      damage.clear();
    }
    if (receipt && receipt->anchor.sequence < first) {
      continue;
    }
    if (damage.empty()) {
      return receipt;
    }
    held_back_ = std::move(receipt);
    throw sys::Error(damage);
  }
}

std::optional<Receipt> ReceiptStream::next() {
  if (held_back_) {
    return std::exchange(held_back_, std::nullopt);
  }
  return first_ > 0 ? skip_to_first() : parse_next_line();
}

std::optional<Receipt> ReceiptStream::next_readable() {
  while (true) {
    try {
      return next();
    } catch (const sys::Error& error) {
      sys::log_warning(error.what());
      met_damage_ = true;
    }
  }
}

Snapshot::Snapshot(const site::PrivateDirectory& data, Purpose purpose)
    : Snapshot(data, nullptr, purpose) {}

Snapshot::Snapshot(const site::Directories& directories, Purpose purpose)
    : Snapshot(directories.data, &directories.config, purpose) {}

Snapshot::Snapshot(const site::PrivateDirectory& data, const site::PrivateDirectory* config,
                   Purpose purpose)
    : segments_(data),
      lock_(segments_.lock_beginning(purpose == Purpose::kPrune ? LOCK_EX : LOCK_SH)) {
  const sys::Fd end = segments_.lock_end();
  tail_ = segments_.find_tail();
  acknowledged_ = segments_.read_acknowledged();
  if (config != nullptr) {
    public_key_ = load_public_key(*config);
  }
  try {
    // An anchor must not leave the host while a crash could still take its receipt back.
    segments_.sync(tail_);
  } catch (const sys::Error& error) {
    sys::log_warning(error.what());
  }
}

const PublicKey& Snapshot::public_key() const {
  if (!public_key_) {
    sys::fail("the journal was read without its key");
  }
  return *public_key_;
}

void Snapshot::require(const Anchor& anchor) const {
  const auto found = from(anchor.sequence).next();
  if (!found) {
    sys::fail("the journal ends before receipt {}: it was cut short, or the anchor is another's",
              anchor.sequence);
  }
  if (found->anchor.sequence > anchor.sequence + 1) {
    sys::fail("receipt {} is no longer in the journal, whose next is {}; use a later anchor",
              anchor.sequence, found->anchor.sequence);
  }
  const bool is_next = found->anchor.sequence > anchor.sequence;
  if ((is_next ? found->previous : found->anchor.digest) != anchor.digest) {
    sys::fail("{}: receipt {} is not the anchor's: the journal was changed, or is another",
              found->place, anchor.sequence);
  }
}

Writer::Writer(const site::PrivateDirectory& data)
    : segments_(data), lock_(segments_.lock_end()), tail_(segments_.find_tail()) {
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

SigningKey Writer::signing_key(const site::PrivateDirectory& config) const {
  if (!tail_.last) {
    return load_signing_key(config, std::nullopt);
  }
  // The old key may be replaced now, so the receipt that retires it must outlast a crash.
  if (tail_.last->new_key) {
    segments_.sync(tail_);
  }
  return load_signing_key(config, tail_.last->next_key());
}

Anchor Writer::append(const SigningKey& key, Event event, const std::vector<Subject>& subjects,
                      const json::Value& fields, const SigningKey* second_key) {
  json::Value predicate =
      json::object({{"event", event_name(event)},
                    {"sequence", sequence() + 1},
                    {"previous", tail_.last ? tail_.last->anchor.digest.text() : json::Value()},
                    {"time", sys::format_time(std::chrono::system_clock::now())},
                    {"key", key.public_key().text()}});
  for (size_t index = 0; index < fields.keys().size(); ++index) {
    predicate.add(fields.keys()[index], fields.items()[index]);
  }
  Envelope envelope = Envelope::around(subjects, predicate);
  envelope.sign(key);
  if (second_key != nullptr) {
    envelope.sign(*second_key);
  }
  const std::string line = envelope.line();
  const std::string place = fmt::format("the new {} receipt", event_name(event));
  if (line.size() > kMaxReceiptBytes) {
    sys::fail("{} is larger than the limit of {} bytes", place, kMaxReceiptBytes);
  }
  // Parsed first, since one line that cannot be read back would stop every later run.
  Receipt receipt = Receipt::parse(line, place);
  const Anchor anchor = receipt.anchor;
  segments_.append(tail_, std::move(receipt), line);
  return anchor;
}

}  // namespace runwax::receipt
