#include "checkpoint_flags.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/runtime/lifecycle.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

// The checkpoint keeps the path as a link, which must hold when both are moved.
void add_parent(checkpoint::Options& options, const std::string& parent) {
  if (parent.starts_with('/')) {
    throw UsageError("--parent-path must be relative to --image-path, such as ../earlier");
  }
  sys::with_context("invalid --parent-path", [&] {
    sys::open_directory(AT_FDCWD, sys::clean_path(sys::join_path(options.images, parent)));
  });
  options.parent = parent;
}

void add_page_server(checkpoint::Options& options, std::string_view place) {
  const size_t colon = place.rfind(':');
  const auto port = sys::parse_number<uint16_t>(place.substr(colon + 1));
  if (colon == std::string_view::npos || colon == 0 || port.value_or(0) == 0) {
    throw UsageError(fmt::format("invalid --page-server {}; use ADDRESS:PORT", place));
  }
  std::string_view address = place.substr(0, colon);
  if (address.starts_with('[') && address.ends_with(']')) {
    address = address.substr(1, address.size() - 2);
  }
  options.flags.insert(options.flags.end(), {"--page-server", fmt::format("--address={}", address),
                                             fmt::format("--port={}", port.value_or(0))});
}

}  // namespace

int checkpoint_verb(const Globals& globals, Arguments& arguments) {
  CheckpointFlags flags;
  std::string id;
  std::string parent;
  std::string page_server;
  std::optional<int64_t> status_fd;
  bool leave_running = false;
  bool pre_dump = false;
  bool skip_in_flight = false;
  flags.declare(arguments);
  arguments.flag("--leave-running", leave_running, "do not end and delete the container");
  arguments.flag("--pre-dump", pre_dump, "save only the memory, and let the container go on");
  arguments.option("--parent-path DIR", parent,
                   "an earlier --pre-dump to build on, relative to --image-path");
  flags.pass_on(arguments, "--link-remap", "allow an open file whose name was removed");
  arguments.flag("--tcp-skip-in-flight", skip_in_flight, "drop connections not yet accepted");
  arguments.option("--page-server ADDRESS:PORT", page_server,
                   "send the memory to `criu page-server` there");
  arguments.option("--status-fd", status_fd, "not supported");
  arguments.operand("ID", id, "the container");
  arguments.parse();

  if (status_fd.value_or(-1) != -1) {
    throw UsageError("--status-fd is not supported, since --lazy-pages is not");
  }
  checkpoint::Options options = flags.options(globals);
  if (skip_in_flight) {
    options.flags.emplace_back("--skip-in-flight");
  }
  if (!parent.empty()) {
    add_parent(options, parent);
  }
  if (!page_server.empty()) {
    add_page_server(options, page_server);
  }
  using checkpoint::Kind;
  const Kind whole = leave_running ? Kind::kLeaveRunning : Kind::kFinal;
  const Kind kind = pre_dump ? Kind::kMemoryOnly : whole;
  runtime::Container container = runtime::Container::open_locked(globals.state_root, id);
  checkpoint::save(container, options, kind);
  if (kind == Kind::kFinal) {
    runtime::destroy(container);
  }
  return 0;
}

}  // namespace runwax::cli
