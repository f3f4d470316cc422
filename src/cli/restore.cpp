#include "checkpoint_flags.hpp"
#include "process_flags.hpp"
#include "runwax/cli/plan_requirement.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::cli {
namespace {

// A checkpoint brings its own memory, mounts and privileges, which no plan has judged.
void refuse_plans(const Globals& globals, const json::Document& config) {
  if (mentions_plan(config)) {
    sys::fail(
        "annotations: a container with a plan cannot be restored, since its receipts would not be "
        "true");
  }
  if (policy_requires_plan(globals.config_dir())) {
    sys::fail("the policy has require_plan, and a restored container can have no plan");
  }
}

int wait_and_remove(const Globals& globals, runtime::Foreground& foreground,
                    runtime::Created restored) {
  auto& [container, terminal] = restored;
  container.entry().unlock();
  int exit_code = 0;
  try {
    if (terminal) {
      runtime::Foreground::prepare_terminal(terminal.get());
    }
    exit_code = foreground.wait(container.pid(), std::move(terminal));
  } catch (const sys::Error&) {
    remove_if_present(globals, container);
    throw;
  }
  remove_if_present(globals, container);
  return exit_code;
}

}  // namespace

int restore_verb(const Globals& globals, Arguments& arguments) {
  CreateFlags create;
  CheckpointFlags flags;
  bool detach = false;
  std::string lsm_profile;
  std::string mount_context;
  create.declare(arguments);
  arguments.flag("-d,--detach", detach, "return once the container runs");
  arguments.flag("--no-subreaper", create.no_subreaper, "do not adopt orphaned processes");
  flags.declare(arguments);
  flags.pass_on(arguments, "--tcp-close", "restore TCP connections as closed");
  arguments.option("--lsm-profile TYPE:NAME", lsm_profile,
                   "in place of the saved one, such as apparmor:NAME");
  arguments.option("--lsm-mount-context LABEL", mount_context, "not supported");
  arguments.parse();
  for (const auto& [name, given] : {std::pair{"--no-pivot", create.no_pivot},
                                    {"--preserve-fds", create.process.preserve_fds.has_value()},
                                    {"--lsm-mount-context", !mount_context.empty()}}) {
    if (given) {
      throw UsageError(fmt::format("restore does not support {}", name));
    }
  }
  checkpoint::Options options = flags.options(globals);
  options.lsm_profile = lsm_profile;

  const std::string bundle = sys::absolute_path(create.bundle);
  const json::Document document = spec::read_config(bundle);
  refuse_plans(globals, document);
  runtime::CreateOptions settings = create.options(globals, !detach);
  settings.notify_socket.clear();  // no checkpoint has its mount
  const bool terminal = document.root()["process"]["terminal"].boolean_or(false);
  check_terminal(settings.process, terminal);
  std::optional<runtime::Foreground> foreground;
  if (!detach) {
    settings.process.stdio = foreground.emplace(!create.no_subreaper, terminal).stdio();
  }
  runtime::Created restored = checkpoint::restore(std::move(settings), document,
                                                  spec::parse_config(document, bundle), options);
  return foreground ? wait_and_remove(globals, *foreground, std::move(restored)) : 0;
}

}  // namespace runwax::cli
