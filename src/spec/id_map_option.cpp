#include "id_map_option.hpp"

#include <algorithm>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::spec {
namespace {

// The range must lie within one of the container's, or its end would lead to a stranger's ids.
uint32_t first_host_id(const IdMapping& range, std::span<const IdMapping> of_container) {
  for (const IdMapping& outer : of_container) {
    if (range.host_id >= outer.container_id &&
        uint64_t{range.host_id} + range.size <= uint64_t{outer.container_id} + outer.size) {
      return outer.host_id + (range.host_id - outer.container_id);
    }
  }
  sys::fail("no one range of the container's ids has the {} from {} on", range.size, range.host_id);
}

IdMapping parse_id_range(std::string_view text, std::span<const IdMapping> of_container) {
  const bool is_relative = text.starts_with('@');
  const auto fields = sys::split(text.substr(is_relative ? 1 : 0), '-');
  const auto field = [&](size_t index, uint32_t least) {
    const auto number = fields.size() == 3 && std::ranges::count(text, '-') == 2
                            ? sys::parse_number<uint32_t>(fields[index])
                            : std::nullopt;
    if (!number || *number < least) {
      sys::fail("{} is not a range such as 0-1000-10", sys::quoted(text));
    }
    return *number;
  };
  IdMapping range{field(0, 0), field(1, 0), field(2, 1)};
  if (is_relative) {
    range.host_id = first_host_id(range, of_container);
  }
  return range;
}

}  // namespace

IdMappings parse_id_map_option(std::string_view value, const IdMappings& of_container) {
  IdMappings parsed;
  for (const std::string_view part : sys::split(value, ';')) {
    const bool is_uids = part.starts_with("uids=");
    const auto ranges = sys::split(part.substr(part.find('=') + 1), '#');
    if ((!is_uids && !part.starts_with("gids=")) || ranges.empty()) {
      sys::fail("{} is neither uids=RANGES nor gids=RANGES", sys::quoted(part));
    }
    for (const std::string_view range : ranges) {
      (is_uids ? parsed.uids : parsed.gids)
          .push_back(parse_id_range(range, is_uids ? of_container.uids : of_container.gids));
    }
  }
  if (parsed.uids.empty()) {
    parsed.uids = of_container.uids;
  }
  if (parsed.gids.empty()) {
    parsed.gids = of_container.gids;
  }
  if (parsed.uids.empty() || parsed.gids.empty()) {
    sys::fail("needs both uids and gids, since the container has no id maps");
  }
  return parsed;
}

}  // namespace runwax::spec
