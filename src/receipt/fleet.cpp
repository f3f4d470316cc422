#include "runwax/receipt/fleet.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

// Numbers the keys, and knows which are one node's.
class NodeKeys {
 public:
  uint32_t number(const PublicKey& key) {
    const auto [entry, is_new] = numbers_.emplace(key.text(), leaders_.size());
    if (is_new) {
      leaders_.push_back(entry->second);
    }
    return entry->second;
  }

  [[nodiscard]] uint32_t node(uint32_t key) const {
    while (leaders_[key] != key) {
      key = leaders_[key];
    }
    return key;
  }

  void tie(uint32_t one, uint32_t other) {
    const auto [older, newer] = std::minmax({node(one), node(other)});
    leaders_[newer] = older;
  }

 private:
  std::map<std::string, uint32_t> numbers_;
  std::vector<uint32_t> leaders_;
};

// What is kept of a receipt.
struct ChainLink {
  Anchor anchor;
  digest::Digest previous;
  uint32_t key = 0;
  uint32_t next_key = 0;
  uint32_t file = 0;

  [[nodiscard]] Anchor before() const { return {anchor.sequence - 1, previous}; }
};

struct ReadExport : ExportVerdict {
  ChainLink first;
  std::string distrust;  // what to say if nothing stands behind it
  std::vector<Anchor> prunes;
};

// Receipts of one node with no gap.
struct Stretch {
  ChainLink first;
  Anchor last;
  std::optional<TrustedKey> signer;
};

class Fleet {
 public:
  Fleet(const GivenKeys& trusted, const std::vector<Anchor>& anchors)
      : trusted_(trusted), anchors_(anchors), unmatched_(anchors) {
    for (const TrustedKey& one : trusted.keys) {
      key_files_.emplace(keys_.number(one.key), one);
    }
  }

  FleetVerdict verify(const std::vector<std::string>& files) {
    for (const std::string& file : files) {
      attempt([&] { read(file); });
    }
    std::map<uint32_t, std::vector<ReadExport*>> by_node;
    for (ReadExport& one : exports_) {
      by_node[keys_.node(one.first.key)].push_back(&one);
    }
    for (auto& node : by_node) {
      attempt([&] { judge_node(node.second); });
    }
    if (result_.problems.empty()) {
      for (const Anchor& anchor : unmatched_) {
        result_.problems.push_back(fmt::format(
            "no export has the anchor {}: its node's were left out, cut short or changed",
            anchor.text()));
      }
    }
    result_.exports.assign(exports_.begin(), exports_.end());
    return std::move(result_);
  }

 private:
  template <typename Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (const sys::Error& error) {
      result_.problems.emplace_back(error.what());
    }
  }

  void read(const std::string& file) {
    ReadExport made{{file}};
    std::vector<ChainLink> links;
    Verifier verifier(trusted_, Shape::kEither);
    for_each_exported(file, [&](const Receipt& receipt) {
      verifier.add(receipt);
      links.push_back({receipt.anchor, receipt.previous.value_or(digest::Digest{}),
                       keys_.number(receipt.key), keys_.number(receipt.next_key()),
                       static_cast<uint32_t>(exports_.size())});
      if (receipt.pruned_through) {
        made.prunes.push_back(*receipt.pruned_through);
      }
    });
    made.verdict = verifier.so_far();
    made.distrust = verifier.describe_distrust();
    made.first = links.front();
    for (const ChainLink& link : links) {
      keys_.tie(made.first.key, link.next_key);
    }
    if (made.verdict.signer) {
      keys_.tie(made.first.key, keys_.number(made.verdict.signer->key));
    }
    exports_.push_back(std::move(made));
    links_.push_back(std::move(links));
  }

  [[noreturn]] void fail_as_fork(const ChainLink& one, const ChainLink& other) const {
    sys::fail(
        "{} and {} disagree on receipt {}: the journal was rewritten or started afresh, or two "
        "nodes share a key",
        exports_[one.file].file, exports_[other.file].file, one.anchor.sequence);
  }

  // In order, and each receipt once.
  std::vector<ChainLink> merge(std::span<ReadExport* const> exports) {
    std::vector<ChainLink> links;
    for (const ReadExport* one : exports) {
      const std::vector<ChainLink> own = std::move(links_[one->first.file]);
      links.insert(links.end(), own.begin(), own.end());
    }
    std::stable_sort(links.begin(), links.end(), [](const auto& one, const auto& other) {
      return one.anchor.sequence < other.anchor.sequence;
    });
    const auto same = [](const auto& one, const auto& other) { return one.anchor == other.anchor; };
    links.erase(std::unique(links.begin(), links.end(), same), links.end());
    return links;
  }

  [[nodiscard]] std::vector<Stretch> find_stretches(std::span<const ChainLink> links) const {
    std::vector<Stretch> stretches;
    std::vector<uint32_t> retired;
    const ChainLink* last = nullptr;
    for (const ChainLink& link : links) {
      const bool follows = last != nullptr && link.anchor.sequence <= last->anchor.sequence + 1;
      if (follows && link.before() != last->anchor) {
        fail_as_fork(*last, link);
      }
      if (follows ? link.key != last->next_key : sys::contains(retired, link.key)) {
        sys::fail("{}: receipt {} is signed by a retired or foreign key", exports_[link.file].file,
                  link.anchor.sequence);
      }
      if (link.key != link.next_key) {
        retired.push_back(link.key);
      }
      if (!follows) {
        stretches.push_back({link});
      }
      stretches.back().last = link.anchor;
      for (const uint32_t key : {link.key, link.next_key}) {
        if (const auto file = key_files_.find(key); file != key_files_.end()) {
          stretches.back().signer = file->second;
        }
      }
      last = &link;
    }
    return stretches;
  }

  static const Stretch& stretch_with(const std::vector<Stretch>& stretches, uint64_t sequence) {
    return *std::partition_point(stretches.begin(), stretches.end(),
                                 [&](const Stretch& one) { return one.last.sequence < sequence; });
  }

  // As in `Verifier`: by being the first, by an anchor, or by a prune receipt.
  [[nodiscard]] bool has_known_beginning(const Stretch& stretch,
                                         std::span<ReadExport* const> exports) const {
    const Anchor before = stretch.first.before();
    const auto names_it = [&](const ReadExport* one) {
      return std::any_of(one->prunes.begin(), one->prunes.end(),
                         [&](const Anchor& through) { return prune_explains(through, before); });
    };
    return before.sequence == 0 || sys::contains(anchors_, before) ||
           std::any_of(exports.begin(), exports.end(), names_it);
  }

  // Exports of single runs may lie anywhere. All others are pages of one stretch.
  void require_whole_pages(const std::vector<Stretch>& stretches,
                           std::span<ReadExport* const> exports) const {
    const Stretch* paged = nullptr;
    for (const ReadExport* one : exports) {
      if (!one->verdict.run.empty() && !sys::contains(anchors_, one->first.before())) {
        continue;
      }
      if (paged == nullptr) {
        paged = &stretch_with(stretches, one->verdict.first_sequence);
        if (!has_known_beginning(*paged, exports)) {
          sys::fail(
              "{}: the receipts before {} are missing; add their page, or give this one's --since "
              "as --anchor",
              exports_[paged->first.file].file, paged->first.anchor.sequence);
        }
      }
      if (one->verdict.last->sequence > paged->last.sequence) {
        sys::fail("{}: receipts {} to {} of its node are in no export", one->file,
                  paged->last.sequence + 1, (paged + 1)->first.anchor.sequence - 1);
      }
    }
  }

  void judge_node(std::vector<ReadExport*>& exports) {
    std::stable_sort(exports.begin(), exports.end(), [](const auto* one, const auto* other) {
      return one->verdict.first_sequence < other->verdict.first_sequence;
    });
    const std::vector<ChainLink> links = merge(exports);
    const std::vector<Stretch> stretches = find_stretches(links);
    Verification node{
        .count = links.size(),
        .first_sequence = links.front().anchor.sequence,
        .last = links.back().anchor,
        .gapless = stretches.size() == 1 && has_known_beginning(stretches[0], exports)};
    bool is_trusted = true;
    for (ReadExport* one : exports) {
      Verification& verdict = one->verdict;
      if (!verdict.signer) {
        verdict.signer = stretch_with(stretches, verdict.last->sequence).signer;
      }
      if (!verdict.signer) {
        result_.problems.push_back(one->distrust);
        is_trusted = false;
      } else if (verdict.last == node.last) {
        node.signer = verdict.signer;
      }
    }
    if (is_trusted) {
      require_whole_pages(stretches, exports);
      for (const ChainLink& link : links) {
        std::erase(unmatched_, link.anchor);
        std::erase(unmatched_, link.before());
      }
      result_.nodes.push_back(std::move(node));
    }
  }

  const GivenKeys& trusted_;
  const std::vector<Anchor>& anchors_;
  std::vector<Anchor> unmatched_;
  NodeKeys keys_;
  std::map<uint32_t, TrustedKey> key_files_;
  std::vector<ReadExport> exports_;
  std::vector<std::vector<ChainLink>> links_;  // of each export
  FleetVerdict result_;
};

}  // namespace

FleetVerdict verify_fleet(const std::vector<std::string>& files, const GivenKeys& trusted,
                          const std::vector<Anchor>& anchors) {
  return Fleet(trusted, anchors).verify(files);
}

}  // namespace runwax::receipt
