#include <sched.h>

#include "expectations.hpp"
#include "own_namespace.hpp"
#include "process_rights.hpp"
#include "runwax/changes/removal.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/guard/guard.hpp"
#include "runwax/guard/restraints.hpp"
#include "runwax/layout/grants.hpp"
#include "runwax/layout/secrets.hpp"
#include "runwax/planned/planned.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/supervisor/exec_socket.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/views/backing.hpp"

namespace runwax::planned {
namespace {

void sign_refused_exec(const runtime::Container& container, const messages::RunState& saved,
                       const Refusal& refusal) {
  receipt::append_exec_refusal(site::Directories::reopen(saved.config_dir, saved.data_dir),
                               saved.run, refusal,
                               digest::of_bytes(container.entry().load_config().text()));
}

plan::JudgedProcess judge_request(const runtime::Container& container,
                                  const messages::RunState& saved,
                                  const runtime::ExecRequest& request,
                                  const std::optional<json::Document>& document) {
  try {
    plan::JudgedProcess judged =
        plan::judge_exec(saved.process_rules, request.process, document ? &*document : nullptr);
    require_no_extra_descriptors(request.options);
    if (container.status() == runtime::Status::kCreated) {
      throw Refusal(code::kExecDenied, "the run has no start receipt yet",
                    "start the container first");
    }
    return judged;
  } catch (const Refusal& refusal) {
    sign_refused_exec(container, saved, refusal);
    throw;
  }
}

}  // namespace

std::unique_ptr<runtime::PendingProcess> exec(const runtime::Container& container,
                                              runtime::ExecRequest request,
                                              const std::optional<json::Document>& document) {
  const messages::RunState saved = messages::RunState::load(container.entry());
  auto [process, variables] = judge_request(container, saved, request, document);
  prepare_rlimits(process);
  if (const auto memory = saved.run.plan.permissions.limits["memory"]) {
    process.oom_score_adj =
        guard::score_above_guard(container.pid(), *memory, process.oom_score_adj);
  }
  request.process = std::move(process);

  const sys::Fd link = supervisor::connect_for_exec(container.entry());
  supervisor::ExecContext context = supervisor::ExecContext::receive(link.get());
  layout::set_secret_variables(context.secret_variables, request.process, variables);
  if (!has_privilege()) {
    sys::check(::setns(context.supervisor_user_namespace.get(), CLONE_NEWUSER),
               "enter the run's user namespace");
    sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
  }
  runtime::Additions additions;
  supervisor::StreamWiring wiring(request.options, request.process.terminal,
                                  policy::Stdin::Kind::kInherit, additions);
  additions.before_workload.add(
      "", guard::split_off_guard({link.get(), wiring.engine_terminal(), /*first=*/false}));
  const sys::Fd outside = guard::add_restraints(
      additions,
      {link.get(), context.ruleset.get(), state::cache_directory(container.entry().root()),
       saved.run.plan.writes_to_host(), saved.run.plan.allows_nesting()});
  const spec::Config config = container.config();
  auto pending = runtime::prepare_exec(container, config, request, std::move(context.destination),
                                       std::move(additions));
  auto [streams, identities] = wiring.connect(*pending);
  supervisor::send_session(link.get(), streams,
                           expect_process(config, request.process, variables, identities));
  return pending;
}

void settle(const runtime::Container& container) {
  const messages::RunState saved = messages::RunState::load(container.entry());
  const auto directories = site::Directories::reopen(saved.config_dir, saved.data_dir);
  if (const auto marker = receipt::Marker::open(directories.data, saved.run.id)) {
    marker->await_release();
  }
  receipt::sign_lost_if_quick(directories);
  for (const char* ending : {"", layout::kGitScratchEnding}) {
    views::remove_scratch_directory(directories.data, saved.run.id + ending);
  }
  if (receipt::stage_of(directories.data, saved.run.id) == receipt::Stage::kClosed) {
    changes::remove_changes_if_lost(directories.data, saved.run.id);
    if (!receipt::read_saved(directories.data, saved.run.id).empty()) {
      sys::log_warning(fmt::format(
          "the run's supervisor did not finish; `runwax diff {:.12}` has the changes that it saved",
          saved.run.id));
    }
    ::unlinkat(container.entry().fd(), runtime::kSupervisorLock, 0);
  }
}

}  // namespace runwax::planned
