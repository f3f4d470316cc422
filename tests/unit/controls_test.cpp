#include "../../oci-hooks/controls.hpp"

#include "support.hpp"

namespace runwax::hook {

TEST_CASE("a limit that is set and that nothing checked is a fault") {
  for (const policy::LimitRow& row : policy::kLimits) {
    policy::Limits limits;
    limits[row] = 1;
    const std::string refusal = test::failure_of([&] { Controls({}).record_unchecked(limits); });
    CHECK(refusal.find(row.control() + " is not in force") != std::string::npos);

    Controls checked({});
    checked.record(row.control(), "a mechanism", "");
    checked.record_unchecked(limits);
    CHECK(checked.recorded().size() == 1);

    Controls optional({row.control()});
    optional.record_unchecked(limits);
    REQUIRE(optional.recorded().size() == 1);
    CHECK_FALSE(optional.recorded().front().second.achieved);
  }
}

}  // namespace runwax::hook
