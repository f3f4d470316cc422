#include <unistd.h>

#include "runwax/egress/relay.hpp"

// Threads may still be inside a lookup, so nothing is torn down.
int main(int count, char** arguments) {
  ::_exit(runwax::egress::run_egress(count > 1 ? arguments[1] : runwax::egress::kRelayRole));
}
