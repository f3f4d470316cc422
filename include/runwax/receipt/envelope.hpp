#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/digest/digest.hpp"
#include "runwax/json/codec.hpp"
#include "runwax/json/document.hpp"
#include "runwax/receipt/key.hpp"
#include "runwax/sys/error.hpp"

// One receipt: a DSSE envelope around an in-toto statement, on one line.
namespace runwax::receipt {

inline constexpr size_t kMaxReceiptBytes = size_t{4} << 20;

enum class Event : uint8_t { kStart, kExec, kExit, kRefusal, kLost, kRotate, kPrune, kAmend };

constexpr std::array<std::string_view, 8> names_in_json(Event /*unused*/) {
  return {"start", "exec", "exit", "refusal", "lost", "rotate", "prune", "amend"};
}

std::string_view event_name(Event event);
// Exit, refusal and lost.
bool ends_run(Event event);

// Names one receipt, and through the chain all before it. Written `SEQUENCE:sha256:HEX`.
struct Anchor {
  uint64_t sequence = 0;
  digest::Digest digest;

  static std::optional<Anchor> parse(std::string_view text);
  [[nodiscard]] std::string text() const;
  bool operator==(const Anchor&) const = default;
};

// What a receipt is about: `plan`, `input:ALIAS`, `changes:ALIAS` or `config`.
struct Subject {
  // As in-toto has it.
  static Subject from_json(const json::Node& stored);
  [[nodiscard]] json::Value to_json() const;

  std::string name;
  digest::Digest digest;
};

// The keys that every receipt's predicate opens with.
struct ChainKeys {
  Event event = Event::kStart;
  uint64_t sequence = 0;
  std::optional<digest::Digest> previous;
  std::string time;
  PublicKey key;
};

// Those that follow in a receipt of a run.
struct RunLink {
  std::string run;
  std::optional<digest::Digest> run_previous;
};

// The two events that belong to no run. events.hpp has the others.
struct Rotate {
  PublicKey new_key;
};
struct Prune {
  Anchor through;
  uint64_t count = 0;
};

struct Envelope {
  std::string payload;
  std::vector<std::string> signatures;  // we put that of the key which the statement names first

  static Envelope around(const std::vector<Subject>& subjects, const json::Value& predicate);
  // DSSE's pre-authentication encoding: what a signature is of.
  [[nodiscard]] std::string signed_message() const;
  // In any place among them: DSSE gives their order no meaning, and others may add their own.
  [[nodiscard]] bool signed_by(const PublicKey& key) const;
  // With no newline.
  [[nodiscard]] std::string line() const;
};

// A line that has the form of a receipt. Only a `Verifier` says whether to believe it.
struct Receipt {
  // `place` begins the message of a failure, as in "export.jsonl:12".
  static Receipt parse(std::string_view line, const std::string& place);

  // The keys of one of the structs in events.hpp. Fails, with the place, if one is missing.
  template <typename Keys>
  [[nodiscard]] Keys read() const {
    return sys::with_context(place,
                             [&] { return json::decode<Keys>(statement.root()["predicate"]); });
  }
  [[nodiscard]] std::vector<Subject> subjects() const;
  // The key that must sign the journal's next receipt.
  [[nodiscard]] const PublicKey& next_key() const { return new_key ? *new_key : key; }

  Envelope envelope;
  json::Document statement;
  std::string place;
  Event event = Event::kStart;
  Anchor anchor;
  std::optional<digest::Digest> previous;
  std::string time;  // RFC 3339, always of one width
  std::string run;   // empty in rotate and prune
  std::optional<digest::Digest> run_previous;
  PublicKey key;
  std::optional<PublicKey> new_key;      // in rotate
  std::optional<Anchor> pruned_through;  // in prune
};

}  // namespace runwax::receipt
