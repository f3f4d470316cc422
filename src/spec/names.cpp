#include "names.hpp"

#include <climits>

namespace runwax::spec {

std::vector<std::string> names_of(std::span<const NamedConstant> table) {
  std::vector<std::string> names;
  for (const NamedConstant& constant : table) {
    names.emplace_back(constant.name);
  }
  return names;
}

uint64_t constant_named(const json::Node& word, std::span<const NamedConstant> table,
                        std::string_view noun) {
  for (const NamedConstant& constant : table) {
    if (constant.name == word.string_or()) {
      return constant.value;
    }
  }
  word.fail(fmt::format("invalid {} \"{}\"; use one of {}", noun, word.string_or(),
                        sys::join(names_of(table), ", ")));
}

uint64_t flags_named(const json::Node& words, std::span<const NamedConstant> table,
                     std::string_view noun) {
  uint64_t flags = 0;
  for (const json::Node& word : words.items()) {
    flags |= constant_named(word, table, noun);
  }
  return flags;
}

std::string bounded_path_of(const json::Node& path) {
  if (path && path.string().size() >= PATH_MAX) {
    path.fail(fmt::format("is longer than the limit of {} bytes", PATH_MAX - 1));
  }
  return path.string_or();
}

const std::string& absolute_path_of(const json::Node& path) {
  if (!bounded_path_of(path).starts_with('/')) {
    path.fail(fmt::format("\"{}\" must be an absolute path", path.string()));
  }
  return path.string();
}

NumberMask parse_number_mask(const json::Node& list, std::string_view noun) {
  constexpr unsigned kHighest = 8191;                // the kernel's own ceiling on CPUs
  constexpr size_t kLongestList = size_t{64} << 10;  // room to name each of them
  constexpr unsigned kWordBits = sizeof(unsigned long) * CHAR_BIT;
  NumberMask mask;
  const std::string text = list.string_or();
  if (text.size() > kLongestList) {
    list.fail(fmt::format("is longer than the limit of {} bytes", kLongestList));
  }
  for (const std::string_view range : sys::split(sys::trim(text), ',')) {
    const size_t dash = range.find('-');
    const auto first = sys::parse_number<unsigned>(sys::trim(range.substr(0, dash)));
    const auto last = dash == std::string_view::npos
                          ? first
                          : sys::parse_number<unsigned>(sys::trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last > kHighest) {
      list.fail(fmt::format("invalid {} range \"{}\"; write numbers up to {}, as in 0-3,7", noun,
                            range, kHighest));
    }
    mask.resize(std::max<size_t>(mask.size(), (*last / kWordBits) + 1));
    for (unsigned number = *first; number <= *last; ++number) {
      mask[number / kWordBits] |= 1UL << (number % kWordBits);
    }
  }
  return mask;
}

uint32_t parse_id(const json::Node& id) {
  const auto number = id.optional_number<uint32_t>().value_or(0);
  if (number == UINT32_MAX) {
    id.fail(fmt::format("{} is not a valid id", number));
  }
  return number;
}

}  // namespace runwax::spec
