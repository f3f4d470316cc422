#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "pair.hpp"
#include "runwax/changes/take.hpp"

// Decides which of a view's files can be in a change set, and pairs them with the baseline's. This
// runs in the differ.
namespace runwax::changes {

// The work that a patch lacks. Any thread may add to it.
class Omissions {
 public:
  void add(const std::string& path, std::string_view reason);
  bool add_if(bool is_omitted, const std::string& path, std::string_view reason);

  [[nodiscard]] uint64_t count() const { return count_; }
  // The first few, each with its reason.
  [[nodiscard]] const std::vector<std::string>& named() const { return named_; }

 private:
  std::mutex mutex_;
  uint64_t count_ = 0;
  std::vector<std::string> named_;
};

struct Walked {
  views::Entries seen;
  views::Entries moved;     // to names that git ignores
  std::vector<Pair> pairs;  // sorted, and unchanged ones too. They point into the two above
};

// A live view's modes stay as they are.
Walked walk_view(const Input& baseline, int view, const git::Listing& listing, bool is_live,
                 Omissions& omissions);

}  // namespace runwax::changes
