#include <algorithm>

#include "create_progress.hpp"
#include "expectations.hpp"
#include "filled_layout.hpp"
#include "fitted_config.hpp"
#include "given_secrets.hpp"
#include "guard_setup.hpp"
#include "own_namespace.hpp"
#include "process_rights.hpp"
#include "project.hpp"
#include "runwax/cell/landlock.hpp"
#include "runwax/messages/caller.hpp"
#include "runwax/oidc/job_token.hpp"
#include "runwax/plan/config_rules.hpp"
#include "runwax/plan/pod.hpp"
#include "runwax/planned/planned.hpp"
#include "runwax/receipt/outside.hpp"
#include "runwax/refusal/missing_control.hpp"
#include "runwax/supervisor/supervisor.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::planned {
namespace {

struct CreateCall {
  const std::string& config_dir;
  const runtime::CreateOptions& options;
  const json::Document& document;
  sys::Clock::time_point time = sys::Clock::now();
  messages::Caller caller{};
  bool supervised = false;  // from then on, the supervisor signs whatever happens
};

// From the document, since a config that cannot be parsed is refused too.
std::optional<std::string> name_of_caller(const json::Document& document) {
  const json::Node all = document.root()["annotations"];
  if (all.kind() != json::Kind::kObject) {
    return std::nullopt;
  }
  const json::Node name = all["io.runwax.plan.caller"];
  return name.kind() == json::Kind::kString ? std::optional(std::string(sys::trim(name.string())))
                                            : std::nullopt;
}

void require_plain_options(const runtime::CreateOptions& options) {
  require_no_extra_descriptors(options.process);
  if (options.no_cgroup) {
    throw Refusal(
        code::kSettingDenied,
        "--cgroup-manager disabled would leave the run without its limits and device rules",
        "leave out --cgroups=disabled");
  }
  if (options.no_pivot || options.no_new_keyring) {
    throw Refusal(code::kSettingDenied,
                  "--no-pivot and --no-new-keyring leave the host's mounts or keys in reach",
                  "leave them out of the engine's settings");
  }
}

runtime::CreateOptions with_engines_notify_socket(runtime::CreateOptions options,
                                                  const plan::AcceptedPlan& plan) {
  if (!plan.substitutes.notify_socket.empty()) {
    options.notify_socket = plan.substitutes.notify_socket;
  }
  return options;
}

// Whether the control is there. Refuses the run if it is not, and must be.
bool admit_control(const plan::AcceptedPlan& plan, std::string_view control, bool available,
                   std::string_view lack) {
  if (!available && !plan.is_optional(control)) {
    throw missing_control(control, lack);
  }
  return available;
}

void set_cgroup_limits(const plan::AcceptedPlan& plan, cgroup::Cgroup& cgroup) {
  const auto can_hold = [&](std::string_view control, cgroup::Controller controller) {
    return admit_control(plan, control, cgroup.can_limit(controller),
                         "the container gets no cgroup with that controller");
  };
  const policy::Limits& limits = plan.limits;
  if (limits["cpu"]) {
    can_hold("limit.cpu", cgroup::Controller::kCpuAccounting);
  }
  const bool memory = limits["memory"] && can_hold("limit.memory", cgroup::Controller::kMemory);
  const bool pids = limits["pids"] && can_hold("limit.pids", cgroup::Controller::kPids);
  // The guard is not the workload's to count. The kernel takes no higher number than it has ids.
  constexpr uint64_t kMostPids = uint64_t{1} << 22;
  cgroup.set_ceilings(
      memory ? limits["memory"] : std::nullopt,
      pids ? std::optional(std::min(limits["pids"].value_or(0) + 1, kMostPids)) : std::nullopt);
}

// Before anything is made in the data directory: a lock that nobody holds has `delete` look there.
messages::RunState register_run(const site::Site& site, const plan::AcceptedPlan& plan,
                                const state::Entry& entry) {
  messages::RunState saved{
      site.config.path(),
      site.data.path(),
      {receipt::new_run_id(), entry.id(), plan.policy, plan.describe(), {{"plan", plan.digest}}},
      plan.process_rules};
  saved.save(entry);
  sys::open_file(entry.fd(), runtime::kSupervisorLock, O_RDONLY | O_CREAT, 0600);
  return saved;
}

void register_inputs(messages::RunState& saved, const layout::Grants& grants,
                     const state::Entry& entry) {
  if (!grants.inputs().empty()) {
    saved.run.subjects.insert(saved.run.subjects.end(), grants.inputs().begin(),
                              grants.inputs().end());
    saved.save(entry);
  }
}

std::vector<std::string> notes_of(const FilledLayout& filled) {
  std::vector<std::string> notes = filled.inherited.notes;
  std::ranges::copy(filled.grants.notes(), std::back_inserter(notes));
  std::ranges::copy(filled.layout.notes(), std::back_inserter(notes));
  return notes;
}

// The supervisor starts as early as it can. It needs the container's terminal, if there is one, and
// that comes late.
void build(runtime::Creation& creation, runtime::Additions additions, GuardSetup& guarded,
           std::optional<supervisor::StartingSupervisor>& supervisor,
           const std::function<void()>& start_supervisor) {
  const bool is_early = !creation.workload().terminal;
  try {
    creation.build(std::move(additions), is_early ? start_supervisor : [] {});
  } catch (const sys::Error&) {
    if (supervisor) {
      supervisor->call_off();
    }
    throw;
  }
  guarded.guards_end.reset();
  if (!is_early) {
    start_supervisor();
  }
  guarded.wiring.close_process_ends();
}

runtime::Created create_planned(CreateCall& request, const site::Site& site,
                                const plan::AcceptedPlan& plan) {
  const runtime::CreateOptions options = with_engines_notify_socket(request.options, plan);
  supervisor::Broker broker(plan);
  receipt::Signer signer;
  receipt::follow_policy(site, signer, receipt::signer_named_by(site));
  oidc::vouch_for_start(site.config);  // before any copy is made; the start receipt asks again
  GivenSecrets secrets(plan);
  FittedConfig fitted = fit_config(plan);
  supervisor::Egress egress(plan, secrets.sought, broker);
  runtime::Creation creation(options, request.document, fitted.config);
  set_cgroup_limits(plan, creation.cgroup());
  messages::RunState saved = register_run(site, plan, creation.entry());
  secrets.add_placeholders(broker);
  add_variables(secrets.variables, fitted, creation);
  std::optional<CreateProgress> progress(std::in_place, request.caller, request.time);
  FilledLayout filled(site, plan, creation, saved.run.id);
  progress.reset();
  const supervisor::ProcessDigest process_digest(plan, filled.layout.engines_names());
  runtime::Additions additions{.nests_user_namespace = true, .supervised = true};
  secrets.place(broker, filled.layout);
  layout::add_agent_files(plan, secrets.given, filled.layout, filled.inherited.notes);
  egress.prepare(filled.layout, additions);
  filled.layout.finish();
  register_inputs(saved, filled.grants, creation.entry());

  GuardSetup guarded(plan, options, saved.run, filled.layout, additions);
  supervisor::Handover handover{.directories = site,
                                .plan = plan,
                                .container = creation.container(),
                                .cgroup = creation.cgroup(),
                                .disk = filled.layout.disk(),
                                .grants = filled.grants,
                                .home = filled.home,
                                .secrets = secrets.sought,
                                .variables = secrets.variables,
                                .signer = signer,
                                .broker = broker,
                                .egress = egress,
                                .image_stamps = filled.image_stamps,
                                .process_digest = process_digest,
                                .config_digest = digest::of_bytes(request.document.text()),
                                .expected_start = expect_start(plan, filled, broker.ca_file()),
                                .created = request.time,
                                .foreground = options.process.foreground,
                                .ruleset = guarded.ruleset.get(),
                                .link = std::move(guarded.link),
                                .notes = notes_of(filled)};
  std::optional<supervisor::StartingSupervisor> supervisor;
  build(creation, std::move(additions), guarded, supervisor, [&] {
    signer.start_early();
    auto [streams, identities] = guarded.wiring.connect(creation.process());
    handover.streams = std::move(streams);
    handover.guard = creation.process().pid();
    handover.expected_boundary = expect_boundary(plan, saved, creation.cgroup());
    handover.expected_process =
        expect_process(fitted.config, *fitted.config.process, fitted.variables, identities);
    supervisor.emplace(std::move(handover));
  });
  request.supervised = true;
  supervisor.value().put_in_charge();
  record_run(site, plan, secrets.sought, saved.run, filled.inherited.first_of_line());
  request.caller.tell({.run = saved.run.id});
  return creation.commit();
}

// Nothing if the container is plain, and then the caller is as it was.
std::optional<runtime::Created> create_unless_plain(CreateCall& request,
                                                    std::optional<site::Site>& site,
                                                    spec::Config& config) {
  if (plan::runs_plain(config, site->policy_document)) {
    return std::nullopt;
  }
  if (!has_privilege()) {
    enter_own_namespace(config);
    // Its descriptors are of the mounts that we have left.
    site = site::Site::open(request.config_dir, request.options.state_root);
  }
  Problems problems;
  const auto plan = plan::judge(*site, request.document, config, problems);
  problems.throw_first();
  require_plain_options(request.options);
  admit_control(*plan, "landlock", cell::landlock::version() > 0 || plan->allow.nested_sandbox,
                "this kernel has no Landlock of version 2 (Linux 5.19) or later");
  return create_planned(request, *site, *plan);
}

// The receipt does not repeat the message, which may have a host path or an argument.
Refusal as_refusal(const sys::Error& error) {
  if (dynamic_cast<const launch::ProgramMissing*>(&error) != nullptr) {
    return {code::kExecutableMissing, error.what(),
            "name a program of the image, or of a grant that allows executing it",
            "the entry program is missing, or may not be executed"};
  }
  return {code::kSetupFailed, error.what(), "mend that, or see `runwax doctor`",
          "the container could not be set up"};
}

[[noreturn]] void refuse(const CreateCall& request, const site::Site& site,
                         const spec::Config& config, const Refusal& refusal) {
  try {
    const std::string run_id = receipt::append_lone_refusal(
        site, request.options.id, refusal, digest::of_bytes(request.document.text()),
        policy::version_of(site.policy_document),
        plan::describe_refused_plan(site, request.document));
    record_refused_run(site, config, run_id);
    request.caller.tell({.run = run_id});
  } catch (const sys::Error& error) {
    throw sys::Error(fmt::format("{} (and no receipt says so: {})", refusal.what(), error.what()));
  }
  // NOLINTNEXTLINE(bugprone-exception-copy-constructor-throws): a failed copy stops the run too
  throw refusal;
}

}  // namespace

runtime::Created create(const std::string& config_dir, const runtime::CreateOptions& options,
                        const std::string& bundle, const json::Document& document) {
  CreateCall request{config_dir, options, document};
  std::optional site = site::Site::open(config_dir, options.state_root);
  spec::Config config;
  try {
    request.caller = messages::Caller(site->data, name_of_caller(document));
    config = plan::parse_planned_config(document, bundle);
    if (auto created = create_unless_plain(request, site, config)) {
      return std::move(*created);
    }
  } catch (const Refusal& refusal) {
    refuse(request, *site, config, refusal);
  } catch (const sys::Error& error) {
    if (request.supervised) {
      receipt::sign_lost(*site);  // a supervisor that failed has left its marker
      throw;
    }
    refuse(request, *site, config, as_refusal(error));
  }
  plan::drop_receipt_hook(config.hooks);
  runtime::Creation creation(options, document, std::move(config));
  creation.build();
  return creation.commit();
}

}  // namespace runwax::planned
