#include "criu.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/socket.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::checkpoint {
namespace {

constexpr int kDebugLevel = 4;
constexpr size_t kMostErrors = 8;

// libcriu's callback has no argument for its caller's use.
std::function<int(const char*, void*)>& notice_handler() {
  static std::function<int(const char*, void*)> handler;
  return handler;
}

std::string find_criu(const std::string& given) {
  if (given.find('/') != std::string::npos) {
    sys::check(::access(given.c_str(), X_OK), "--criu {}", given);
    return sys::absolute_path(given);
  }
  const std::string name = given.empty() ? "criu" : given;
  if (const auto found = sys::find_program(name)) {
    return *found;
  }
  sys::fail("{} is not on PATH; install the package criu, or name the program with --criu", name);
}

// An image can set the annotation, and such a file can have CRIU run a program as root.
void require_operators_file(const std::string& path, const std::string& config_dir) {
  const std::string own = sys::join_path(config_dir, "criu");
  if (const std::string directory = sys::parent_path(path);
      (directory != "/etc/criu" && directory != own) || path != sys::clean_path(path)) {
    sys::fail("annotations.org.criu.config: {} is no file in /etc/criu or {}; move it there",
              sys::quoted(path), own);
  }
  sys::check(::access(path.c_str(), R_OK), "annotations.org.criu.config: {}", path);
}

// Operators keep their settings for containers in runc's file, which crun reads too.
std::string settings_file(const spec::Config& config, const std::string& config_dir) {
  for (const auto& [key, value] : config.annotations) {
    if (key == "org.criu.config") {
      if (!value.empty()) {
        require_operators_file(value, config_dir);
      }
      return value;
    }
  }
  return "/etc/criu/runc.conf";
}

// Engines look for these names.
const char* log_name(Action action) {
  return action == Action::kRestore ? "restore.log" : "dump.log";
}

// The last ones, since CRIU also calls some things errors that it gets over. They quote the
// workload's names.
std::string errors_in(std::istream& log) {
  std::vector<std::string> errors;
  for (std::string line; std::getline(log, line);) {
    const size_t text = line.find("): ", line.find("Error ("));
    // CRIU says so wherever it lacks CAP_SYS_RESOURCE, and goes on. podman would take the words of
    // that errno for the cause.
    if (text == std::string::npos || line.find("RLIMIT_NOFILE for self") != std::string::npos) {
      continue;
    }
    if (std::string error = sys::printable(line.substr(text + 3)); !sys::contains(errors, error)) {
      errors.push_back(std::move(error));
    }
    if (errors.size() > kMostErrors) {
      errors.erase(errors.begin());
    }
  }
  return sys::join(errors, "; ");
}

[[noreturn]] void fail_with_cause(const std::string& log, int output, sys::ExitStatus status) {
  std::ifstream lines(log);
  if (const std::string errors = errors_in(lines); !errors.empty()) {
    sys::fail("CRIU failed: {} (see {})", errors, log);
  }
  const std::string said = sys::read_file(AT_FDCWD, sys::fd_path(output));
  // A wrong option is followed by the whole usage.
  const std::string_view cause = sys::trim(std::string_view(said).substr(0, said.find("Usage:")));
  sys::fail("CRIU failed: {}{}{}", status.describe(), cause.empty() ? "" : ": ",
            sys::printable(cause));
}

}  // namespace

Criu::Criu(Options options, const spec::Config& config)
    : options_(std::move(options)), library_(nullptr, ::dlclose) {
  options_.program = find_criu(options_.program);
  settings_ = settings_file(config, options_.config_dir);
  // Devices and routes are the engine's. CRIU leaves a joined namespace's alone anyway, and with
  // this flag a restore would block that one's traffic a second time, and for good.
  if (config.makes_namespace(CLONE_NEWNET)) {
    options_.flags.emplace_back("--empty-ns=net");
  }
  library_.reset(::dlopen("libcriu.so.2", RTLD_NOW));
  if (!library_) {
    sys::fail("{}; install CRIU's library, which is in the package libcriu2, criu-libs or criu",
              ::dlerror());
  }
}

template <typename Result, typename... Arguments>
Result Criu::call(const char* function, Arguments... arguments) const {
  void* address = ::dlsym(library_.get(), function);
  if (address == nullptr) {
    sys::fail("libcriu has no {}; install CRIU 3.17 or later", function);
  }
  return reinterpret_cast<Result (*)(Arguments...)>(address)(arguments...);
}

pid_t Criu::start(Request& request, int socket, int output) const {
  launch::Launch launch;
  launch.borrowed = request.descriptors;
  launch.borrowed.insert(launch.borrowed.end(), {socket, output});
  const auto execute = [&](const auto& /*context*/) {
    // By its path, since a restore mounts there, in a mount namespace that is not ours.
    std::vector<std::string> words{options_.program, "--work-dir=" + options_.work};
    words.insert(words.end(), options_.flags.begin(), options_.flags.end());
    words.insert(words.end(), request.flags.begin(), request.flags.end());
    request.prepare(words);
    words.insert(words.end(), {"swrk", std::to_string(socket)});
    // A CRIU that is killed leaves the container frozen. So it outlives Ctrl-C and our death, and
    // gives up in good order when it next asks us.
    sys::check(::setsid(), "start a session");
    sys::reset_signals();
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    sys::install_fd(sys::open_file(AT_FDCWD, "/dev/null", O_RDONLY).get(), STDIN_FILENO);
    sys::install_fd(output, STDOUT_FILENO);
    sys::install_fd(output, STDERR_FILENO);
    sys::install_fd(socket, socket);
    for (const int fd : request.descriptors) {
      sys::install_fd(fd, fd);
    }
    // Unlike --config, this adds to CRIU's default files.
    ::setenv("CRIU_CONFIG_FILE", settings_.c_str(), 1);
    ::execv(options_.program.c_str(), sys::c_strings(words).data());
    sys::fail_with(errno, "execute {}", options_.program);
  };
  launch.steps.add("", launch::AwaitRuntime{});
  launch.steps.append(std::move(request.steps));
  launch.steps.add("", launch::Call{execute});
  runtime::PendingProcess process(std::move(launch));
  if (request.place) {
    request.place(process.pid());
  }
  process.run_now(/*supervised=*/false);
  return process.pid();
}

bool Criu::converse(const Request& request, sys::Fd socket) const {
  const sys::Fd images = sys::open_directory(AT_FDCWD, request.images);
  std::exception_ptr failure;
  notice_handler() = [&](std::string_view name, void* details) {
    try {
      const bool has_terminal = name == "orphan-pts-master";
      request.notify({name, call<int>("criu_notify_pid", details),
                      sys::Fd(has_terminal ? call<int>("criu_get_orphan_pts_master_fd") : -1)});
      return 0;
    } catch (const std::exception&) {
      failure = std::current_exception();
      return -1;
    }
  };
  if (call<int>("criu_init_opts") != 0 ||
      call<int>("criu_set_log_file", log_name(request.action)) != 0) {
    sys::fail_with(ENOMEM, "prepare libcriu");
  }
  call<void>("criu_set_log_level", kDebugLevel);
  call<void>("criu_set_images_dir_fd", images.get());
  call<void>("criu_set_orphan_pts_master", true);
  call<void>(
      "criu_set_notify_cb",
      +[](char* name, void* details) { return notice_handler()(name, details); });
  if (request.target != 0) {
    call<void>("criu_set_pid", request.target);
  }
  call<void>("criu_set_service_fd", socket.release());  // the request closes it
  constexpr std::array kFunctions{"criu_dump", "criu_pre_dump", "criu_restore"};
  const int result = call<int>(kFunctions.at(static_cast<size_t>(request.action)));
  if (failure) {
    std::rethrow_exception(failure);
  }
  return result >= 0;
}

void Criu::run(Request request) const {
  sys::make_directories(options_.work, 0700);
  const std::string log = sys::join_path(options_.work, log_name(request.action));
  sys::remove_tree(AT_FDCWD, log);  // or an earlier run's errors could pass for this one's
  const sys::Fd output(sys::check(::memfd_create("criu", MFD_CLOEXEC), "keep CRIU's output"));
  auto [ours, theirs] = sys::make_socket_pair();
  const pid_t worker = start(request, theirs.get(), output.get());
  theirs.reset();
  bool succeeded = false;
  try {
    succeeded = converse(request, std::move(ours));
  } catch (const sys::Error&) {
    sys::wait_for_child(worker);
    throw;
  }
  if (const sys::ExitStatus status = sys::wait_for_child(worker); !succeeded) {
    fail_with_cause(log, output.get(), status);
  }
}

}  // namespace runwax::checkpoint
