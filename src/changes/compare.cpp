#include "runwax/changes/compare.hpp"

#include "runwax/policy/reading.hpp"
#include "runwax/sys/temporary.hpp"
#include "steps.hpp"

namespace runwax::changes {

ChangeSet compare_change_sets(const site::PrivateDirectory& data, const ChangeSet& from,
                              ChangeSet to) {
  if (from.claim.view.first_input() != to.claim.view.first_input() ||
      from.claim.protect.prefix != to.claim.protect.prefix) {
    sys::fail(
        "runs {:.12} and {:.12} began with different files. Compare the branches that `runwax "
        "branch` makes of them",
        from.run_id, to.run_id);
  }
  const sys::Fd spool = sys::make_nameless_file(data.fd());
  const Steps steps = steps_between(read_steps(from.patch.get(), from.originals.get(), spool.get()),
                                    read_steps(to.patch.get(), to.originals.get(), spool.get()));
  to.patch = write_steps(data, steps, to.claim).patch;
  to.claim.digest = digest_of_file(to.patch.get());
  to.claim.secrets.insert(to.claim.secrets.end(), from.claim.secrets.begin(),
                          from.claim.secrets.end());
  policy::sort_unique(to.claim.secrets);
  return to;
}

}  // namespace runwax::changes
