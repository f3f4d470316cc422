#include "runwax/git/listing.hpp"

#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {
namespace {

std::string record_of(Mark mark, std::string_view path) {
  return std::string(1, static_cast<char>(mark)).append(path);
}

}  // namespace

Listing Listing::parse(std::string_view text) {
  Listing listing;
  for (const std::string_view record : sys::split(text, '\0')) {
    listing.records_.emplace_hint(listing.records_.end(), record);
  }
  return listing;
}

std::string Listing::text() const {
  std::string all;
  for (const std::string& record : records_) {
    all.append(record).push_back('\0');
  }
  return all;
}

void Listing::add(Mark mark, std::string_view path) {
  records_.insert(record_of(mark, path));
}

void Listing::add_seen(std::string_view path) {
  while (!path.empty() && records_.insert(record_of(Mark::kSeen, path)).second) {
    path = views::parent_of(path);
  }
}

bool Listing::has(Mark mark, std::string_view path) const {
  return records_.contains(record_of(mark, path));
}

std::vector<std::string> Listing::all(Mark mark) const {
  const std::string first = record_of(mark, "");
  std::vector<std::string> paths;
  for (auto at = records_.lower_bound(first); at != records_.end() && at->starts_with(first);
       ++at) {
    paths.push_back(at->substr(1));
  }
  return paths;
}

bool Listing::answers_for(std::string_view path) const {
  while (!path.empty() && !records_.empty()) {
    path = views::parent_of(path);
    if (has(Mark::kUnanswered, path)) {
      return false;
    }
    if (has(Mark::kAnswered, path)) {
      return true;
    }
  }
  return false;
}

}  // namespace runwax::git
