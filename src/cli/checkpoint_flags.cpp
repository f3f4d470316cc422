#include "checkpoint_flags.hpp"

#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {

void CheckpointFlags::declare(Arguments& arguments) {
  arguments.option("--image-path DIR", images,
                   "directory of the checkpoint; ./checkpoint by default");
  arguments.option("--work-path DIR", work, "directory of CRIU's log; the checkpoint's by default");
  pass_on(arguments, "--tcp-established", "allow open TCP connections");
  pass_on(arguments, "--ext-unix-sk", "allow Unix sockets that lead out of the container");
  pass_on(arguments, "--file-locks", "allow file locks");
  pass_on(arguments, "--shell-job", "allow a session or a terminal that is outside the container");
  pass_on(arguments, "--auto-dedup", "free the saved pages that are no longer needed");
  arguments.flag("--lazy-pages", lazy_pages, "not supported");
  arguments.option("--manage-cgroups-mode soft|full|ignore", cgroups_mode,
                   "what to keep of the cgroups; soft by default");
  arguments.option("--empty-ns network", empty_namespaces,
                   "leave out the network's devices, as is always done");
}

void CheckpointFlags::pass_on(Arguments& arguments, const std::string& name,
                              const std::string& help) {
  arguments.flag(name, switches.emplace_back(name, false).second, help);
}

checkpoint::Options CheckpointFlags::options(const Globals& globals) const {
  if (lazy_pages) {
    throw UsageError("--lazy-pages is not supported; --pre-dump also shortens the pause");
  }
  for (const std::string& kind : empty_namespaces) {
    if (kind != "network") {
      throw UsageError(fmt::format("invalid --empty-ns {}; only network is supported", kind));
    }
  }
  // `strict` demands that the cgroup does not exist, and a restore makes it first.
  if (!sys::contains(std::array{"", "soft", "full", "ignore"}, cgroups_mode)) {
    throw UsageError(
        fmt::format("invalid --manage-cgroups-mode {}; use soft, full or ignore", cgroups_mode));
  }
  const std::string directory = sys::absolute_path(images.empty() ? "checkpoint" : images);
  checkpoint::Options options{.program = globals.criu,
                              .images = directory,
                              .work = work.empty() ? directory : sys::absolute_path(work),
                              .config_dir = globals.config_dir()};
  if (!cgroups_mode.empty()) {
    options.flags.push_back("--manage-cgroups=" + cgroups_mode);
  }
  for (const auto& [name, given] : switches) {
    if (given) {
      options.flags.push_back(name);
    }
  }
  return options;
}

}  // namespace runwax::cli
