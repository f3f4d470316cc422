#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runwax/receipt/envelope.hpp"
#include "runwax/receipt/given_files.hpp"
#include "runwax/receipt/journal.hpp"

// Checks the signatures of receipts, and that they follow each other. For the verbs that read them.
namespace runwax::receipt {

// What a series of receipts must be.
enum class Shape : uint8_t {
  kChain,   // no gap, from receipt 1, from a given anchor or from where a prune receipt says
  kRun,     // one run's receipts from its first, after those of any runs that it continues
  kEither,  // as an export may be
};

struct Verification {
  uint64_t count = 0;
  uint64_t first_sequence = 0;
  std::optional<Anchor> last;
  bool gapless = false;
  std::string run;  // empty unless the receipts are one run's, from its first
  bool run_ended = false;
  uint64_t earlier_runs = 0;         // of its line, whose receipts come before its own
  std::optional<TrustedKey> signer;  // the one that stands behind the last receipt
};

// Checks receipts as they come, in constant memory. A failure is a sys::Error with the place.
//
// Each receipt must verify under the key that it names, and link to the one before. So it is enough
// that a trusted key stands behind the last: by its own signature or, with no gap, through rotate
// receipts. Until `finish` returns, nothing is known about who signed.
class Verifier {
 public:
  // Each anchor must name one of the receipts, or the one just before them.
  Verifier(GivenKeys trusted, Shape shape, std::vector<Anchor> anchors = {});
  Verifier(const PublicKey& trusted, Shape shape, std::vector<Anchor> anchors = {});

  void add(const Receipt& receipt);
  // The same without its signatures, for a caller who checks that of the last receipt.
  void follow(const Receipt& receipt);
  // If the trusted key does not stand behind the last receipt, `journal` may: by holding that very
  // receipt in a chain that leads to the trusted key.
  Verification finish(const Snapshot* journal = nullptr);
  // For a caller who has more receipts: demands neither a signer nor a beginning.
  [[nodiscard]] Verification so_far() const;
  [[nodiscard]] std::string describe_distrust() const;

 private:
  [[nodiscard]] std::string find_chain_fault(const Receipt& receipt) const;
  [[nodiscard]] std::string find_run_fault(const Receipt& receipt) const;
  void note_next_of_line(const Receipt& receipt);
  void note_beginning(const Receipt& receipt);
  void note_trust(const Receipt& receipt);
  void match_anchor(const Anchor& anchor, const std::string& place);
  void require_a_shape() const;
  [[nodiscard]] std::optional<TrustedKey> find_signer() const;
  [[nodiscard]] std::optional<TrustedKey> find_signer_in(const Snapshot& journal) const;

  GivenKeys trusted_;
  std::vector<Anchor> unmatched_;
  Verification verdict_;
  // Why the receipts do not have that shape; empty while they do.
  std::string chain_fault_;
  std::string run_fault_;
  bool all_of_one_run_ = true;
  std::optional<digest::Digest> last_of_run_;
  // The receipt before the first, until something accounts for its absence.
  std::optional<Anchor> missing_;
  std::string first_place_;
  std::string last_place_;
  PublicKey last_key_;
  PublicKey next_key_;
  std::optional<TrustedKey> newest_trusted_;
  // An export may add a second signature, which does not say whose it is.
  Envelope last_envelope_;
};

// Whether a prune receipt that names `through` accounts for the absence of `missing`.
bool prune_explains(const Anchor& through, const Anchor& missing);

// `file` may be "-". Fails if it holds no receipt.
void for_each_exported(const std::string& file, const std::function<void(Receipt)>& take);

// The whole journal, which must also reach the acknowledged receipt.
Verification verify_journal(const Snapshot& journal, GivenKeys trusted,
                            std::vector<Anchor> anchors);
Verification verify_journal(const Snapshot& journal, const PublicKey& trusted,
                            std::vector<Anchor> anchors = {});

}  // namespace runwax::receipt
