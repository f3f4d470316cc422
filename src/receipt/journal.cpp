#include "runwax/receipt/journal.hpp"

#include <sys/file.h>

#include <algorithm>

#include "runwax/receipt/key_files.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::receipt {

bool start_journal(const site::PrivateDirectory& data) {
  return Segments::create(data);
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
    : data_(sys::open_directory(data.fd(), "."), data.path()),
      segments_(data),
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

}  // namespace runwax::receipt
