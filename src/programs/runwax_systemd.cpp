// Carries one request of the systemd cgroup driver, read as JSON from stdin, to systemd. It is a
// program of its own because libsystemd cannot be linked statically.

#include <systemd/sd-bus.h>

#include <cstdlib>
#include <memory>

#include "runwax/json/document.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax {
namespace {

constexpr const char* kService = "org.freedesktop.systemd1";
constexpr const char* kObject = "/org/freedesktop/systemd1";
constexpr const char* kManager = "org.freedesktop.systemd1.Manager";
constexpr uint64_t kJobMicroseconds = 60'000'000;

using Bus = std::unique_ptr<sd_bus, decltype(&sd_bus_flush_close_unref)>;
using Message = std::unique_ptr<sd_bus_message, decltype(&sd_bus_message_unref)>;

// sd-bus returns a negated errno.
int check_bus(int result, std::string_view action) {
  if (result < 0) {
    sys::fail_with(-result, "{}", action);
  }
  return result;
}

// `create` may have made its caller the root of a user namespace.
std::string usual_runtime_directory() {
  const std::string map = sys::read_file(AT_FDCWD, "/proc/self/uid_map");
  const auto first = sys::split(std::string_view(map).substr(0, map.find('\n')), ' ');
  const bool is_mapped = ::geteuid() == 0 && first.size() == 3 && first[0] == "0";
  return is_mapped ? fmt::format("/run/user/{}", first[1])
                   : fmt::format("/run/user/{}", ::geteuid());
}

Bus connect(bool user) {
  sd_bus* bus = nullptr;
  if (user) {
    // A system service has no such variable, even if its user's systemd runs.
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread
    ::setenv("XDG_RUNTIME_DIR", usual_runtime_directory().c_str(), 0);
    check_bus(sd_bus_open_user(&bus),
              "connect to the user's bus, which needs a login or `loginctl enable-linger`");
  } else if (sd_bus_open_system(&bus) < 0) {
    // A host without a D-Bus daemon still has systemd's own socket.
    check_bus(sd_bus_new(&bus), "make a connection");
    check_bus(sd_bus_set_address(bus, "unix:path=/run/systemd/private"), "address systemd");
    check_bus(sd_bus_start(bus), "connect to systemd");
  }
  return {bus, sd_bus_flush_close_unref};
}

template <typename Number>
int append_number(sd_bus_message* message, char type, const json::Node& value) {
  const auto number = value.number<Number>();
  return sd_bus_message_append_basic(message, type, &number);
}

int append_basic(sd_bus_message* message, char type, const json::Node& value) {
  switch (type) {
    case 'b':
      return sd_bus_message_append(message, "b", static_cast<int>(value.boolean()));
    case 'y':
      return append_number<uint8_t>(message, type, value);
    case 'n':
      return append_number<int16_t>(message, type, value);
    case 'q':
      return append_number<uint16_t>(message, type, value);
    case 'i':
      return append_number<int32_t>(message, type, value);
    case 'u':
      return append_number<uint32_t>(message, type, value);
    case 'x':
      return append_number<int64_t>(message, type, value);
    case 't':
      return append_number<uint64_t>(message, type, value);
    case 's':
      return sd_bus_message_append_basic(message, type, value.string().c_str());
    default:
      return -EINVAL;
  }
}

// Arrays, and structures of basic types, are both JSON lists.
void append_value(sd_bus_message* message, const std::string& signature, const json::Node& value) {
  if (signature.size() == 1) {
    check_bus(append_basic(message, signature[0], value), "encode a value");
    return;
  }
  const bool is_array = signature.starts_with('a');
  const std::string inner = signature.substr(1, signature.size() - (is_array ? 1 : 2));
  check_bus(sd_bus_message_open_container(message, is_array ? 'a' : 'r', inner.c_str()),
            "encode a list");
  size_t field = 0;
  for (const json::Node& item : value.items()) {
    append_value(message, is_array ? inner : inner.substr(field++, 1), item);
  }
  check_bus(sd_bus_message_close_container(message), "encode a list");
}

void append_properties(sd_bus_message* message, const json::Node& properties, bool with_optional) {
  const auto encode = [](int result) { check_bus(result, "encode a property"); };
  encode(sd_bus_message_open_container(message, 'a', "(sv)"));
  for (const json::Node& property : properties.items()) {
    if (property["optional"].boolean() && !with_optional) {
      continue;
    }
    const std::string& signature = property["signature"].string();
    encode(sd_bus_message_open_container(message, 'r', "sv"));
    encode(sd_bus_message_append(message, "s", property["name"].string().c_str()));
    encode(sd_bus_message_open_container(message, 'v', signature.c_str()));
    append_value(message, signature, property["value"]);
    encode(sd_bus_message_close_container(message));
    encode(sd_bus_message_close_container(message));
  }
  encode(sd_bus_message_close_container(message));
}

struct Reply {
  Message message{nullptr, sd_bus_message_unref};
  std::string error_name;
  std::string error;

  [[nodiscard]] bool failed_with(std::string_view suffix) const {
    return error_name.ends_with(suffix);
  }

  void require_success() const {
    if (!message) {
      sys::fail("{}", error);
    }
  }
};

class Manager {
 public:
  Manager(bool user, std::string unit) : bus_(connect(user)), unit_(std::move(unit)) {}

  std::string control_group() {
    char* text = nullptr;
    check_bus(sd_bus_get_property_string(bus_.get(), kService, kObject, kManager, "ControlGroup",
                                         nullptr, &text),
              "ask for the manager's cgroup");
    const std::unique_ptr<char, decltype(&std::free)> owned(text, std::free);
    return owned.get();
  }

  void start(const json::Node& properties) {
    watch_jobs();
    Reply reply = try_start(properties, true);
    if (reply.failed_with(".UnitExists")) {
      // A unit that failed keeps its name until it is reset.
      reset();
      reply = try_start(properties, true);
    }
    if (is_unknown_property(reply)) {
      reply = try_start(properties, false);
    }
    if (const std::string result = wait_for_job(reply); result != "done") {
      reset();
      sys::fail("the job ended as \"{}\"; see the journal", result);
    }
  }

  void update(const json::Node& properties) {
    Reply reply = try_update(properties, true);
    if (is_unknown_property(reply)) {
      reply = try_update(properties, false);
    }
    reply.require_success();
  }

  void stop() {
    watch_jobs();
    const Message request = new_call("StopUnit");
    check_bus(sd_bus_message_append(request.get(), "s", "replace"), "encode a call");
    if (const Reply reply = send(request); !reply.failed_with(".NoSuchUnit")) {
      wait_for_job(reply);
      reset();
    }
  }

  void reset() {
    if (const Reply reply = send(new_call("ResetFailedUnit")); !reply.failed_with(".NoSuchUnit")) {
      reply.require_success();
    }
  }

 private:
  static bool is_unknown_property(const Reply& reply) {
    return reply.failed_with(".PropertyReadOnly") || reply.failed_with(".InvalidArgs");
  }

  // Each method takes the unit's name first.
  Message new_call(const char* method) {
    sd_bus_message* raw = nullptr;
    check_bus(sd_bus_message_new_method_call(bus_.get(), &raw, kService, kObject, kManager, method),
              "make a call");
    Message message(raw, sd_bus_message_unref);
    check_bus(sd_bus_message_append(raw, "s", unit_.c_str()), "encode the unit's name");
    return message;
  }

  Reply send(const Message& request) {
    sd_bus_error error{};
    sd_bus_message* raw = nullptr;
    Reply reply;
    if (const int result = sd_bus_call(bus_.get(), request.get(), 0, &error, &raw); result < 0) {
      reply.error_name = error.name != nullptr ? error.name : "";
      reply.error = error.message != nullptr ? error.message : sys::describe_errno(-result);
    }
    reply.message.reset(raw);
    sd_bus_error_free(&error);
    return reply;
  }

  Reply try_start(const json::Node& properties, bool with_optional) {
    const Message request = new_call("StartTransientUnit");
    check_bus(sd_bus_message_append(request.get(), "s", "replace"), "encode a call");
    append_properties(request.get(), properties, with_optional);
    check_bus(sd_bus_message_append(request.get(), "a(sa(sv))", 0), "encode a call");
    return send(request);
  }

  Reply try_update(const json::Node& properties, bool with_optional) {
    const Message request = new_call("SetUnitProperties");
    constexpr int kUntilReboot = 1;
    check_bus(sd_bus_message_append(request.get(), "b", kUntilReboot), "encode a call");
    append_properties(request.get(), properties, with_optional);
    return send(request);
  }

  static int note_job(sd_bus_message* signal, void* context, sd_bus_error* /*error*/) {
    auto& self = *static_cast<Manager*>(context);
    uint32_t id = 0;
    const char* job = nullptr;
    const char* unit = nullptr;
    const char* result = nullptr;
    if (sd_bus_message_read(signal, "uoss", &id, &job, &unit, &result) > 0 && self.job_ == job) {
      self.job_result_ = result;
    }
    return 0;
  }

  void watch_jobs() {
    check_bus(sd_bus_match_signal_async(bus_.get(), nullptr, nullptr, kObject, kManager,
                                        "JobRemoved", note_job, nullptr, this),
              "watch systemd's jobs");
  }

  std::string wait_for_job(const Reply& reply) {
    reply.require_success();
    const char* job = nullptr;
    check_bus(sd_bus_message_read(reply.message.get(), "o", &job), "read the job's name");
    job_ = job;
    while (job_result_.empty()) {
      if (check_bus(sd_bus_process(bus_.get(), nullptr), "read from systemd") == 0 &&
          check_bus(sd_bus_wait(bus_.get(), kJobMicroseconds), "wait for systemd") == 0) {
        sys::fail("systemd did not finish the job");
      }
    }
    return job_result_;
  }

  Bus bus_;
  std::string unit_;
  std::string job_;
  std::string job_result_;
};

void serve(const json::Node& request) {
  Manager manager(request["user"].boolean(), request["unit"].string());
  const std::string& action = request["action"].string();
  if (action == "locate") {
    sys::write_all(STDOUT_FILENO, manager.control_group());
  } else if (action == "start") {
    manager.start(request["properties"]);
  } else if (action == "update") {
    manager.update(request["properties"]);
  } else if (action == "stop") {
    manager.stop();
  } else if (action == "reset") {
    manager.reset();
  } else {
    request["action"].fail("is unknown");
  }
}

}  // namespace
}  // namespace runwax

int main() {
  try {
    const runwax::json::Document request("request", runwax::sys::read_all(STDIN_FILENO));
    runwax::serve(request.root());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
