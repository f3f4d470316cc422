#include "podman_ports.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "runwax/plan/pod.hpp"
#include "runwax/plan/podman_image.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::plan {
namespace {

// The host's SQLite, which podman uses too. Only a run that needs it loads it.
class Sqlite {
 public:
  // The first column of the last row. Empty if there is none.
  [[nodiscard]] std::string ask(const std::string& path, const std::string& query) const {
    constexpr int kReadOnly = 1;
    constexpr int kPatienceInMilliseconds = 5000;
    using Row = int (*)(void*, int, char**, char**);
    const Row keep = [](void* answer, int /*columns*/, char** values, char** /*names*/) {
      *static_cast<std::string*>(answer) = *values != nullptr ? *values : "";
      return 0;
    };
    const auto open = find<int(const char*, void**, int, const char*)>("sqlite3_open_v2");
    const auto wait = find<int(void*, int)>("sqlite3_busy_timeout");
    const auto execute = find<int(void*, const char*, Row, void*, char**)>("sqlite3_exec");
    const auto close = find<int(void*)>("sqlite3_close");
    std::string answer;
    void* database = nullptr;
    if (open(path.c_str(), &database, kReadOnly, nullptr) == 0) {
      wait(database, kPatienceInMilliseconds);
      execute(database, query.c_str(), keep, &answer, nullptr);
    }
    close(database);
    return answer;
  }

 private:
  template <typename Function>
  Function* find(const char* name) const {
    void* const symbol = library_ ? ::dlsym(library_.get(), name) : nullptr;
    if (symbol == nullptr) {
      sys::fail("there is no SQLite with {}", name);
    }
    return reinterpret_cast<Function*>(symbol);
  }

  std::unique_ptr<void, int (*)(void*)> library_{
      ::dlopen("libsqlite3.so.0", RTLD_LAZY | RTLD_LOCAL), ::dlclose};
};

// Both databases have the container's settings as JSON with no white space, in which a quote inside
// a string is escaped. The ports lie between its id and its time. Nothing if `text` lacks them.
std::optional<bool> lists_ports(std::string_view text, const std::string& id) {
  const std::string opening = fmt::format(R"(,"id":"{}","name":")", id);
  // `find` would stop at each comma.
  const void* start = ::memmem(text.data(), text.size(), opening.data(), opening.size());
  if (start == nullptr) {
    return std::nullopt;
  }
  text.remove_prefix(static_cast<size_t>(static_cast<const char*>(start) - text.data()));
  const size_t end = text.find(R"(,"createdTime":")");
  return end != std::string_view::npos &&
         text.substr(0, end).find(R"("newPortMappings":[{)") != std::string_view::npos;
}

// BoltDB, of podman before 4.8 and of the stores that it made, keeps each value in one piece. Its
// file never shrinks, so it may be large and is safe to map.
std::optional<bool> bolt_lists_ports(const std::string& path, const std::string& id) {
  const sys::Fd file = sys::try_open(AT_FDCWD, path, O_RDONLY);
  if (!file) {
    return std::nullopt;
  }
  const auto size = static_cast<size_t>(sys::stat_fd(file.get()).st_size);
  void* const pages = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (pages == MAP_FAILED) {
    return std::nullopt;
  }
  const auto listed = lists_ports({static_cast<const char*>(pages), size}, id);
  ::munmap(pages, size);
  return listed;
}

// With --network=none podman drops the ports itself, and says so. Such a run is spared the search.
bool has_network(const spec::Config& config) {
  return std::ranges::count(config.mounts, "/etc/resolv.conf", &spec::Mount::destination) > 0;
}

}  // namespace

bool podman_publishes_ports(const spec::Config& config) {
  if (!is_podmans_directory(config.bundle) || pod_uid(config) || !has_network(config)) {
    return false;
  }
  const std::string own = sys::parent_path(config.bundle);
  const std::string id(sys::base_name(own));
  const std::string store = sys::parent_path(sys::parent_path(own));
  if (id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return false;
  }
  try {
    if (const auto listed = bolt_lists_ports(store + "/libpod/bolt_state.db", id)) {
      return *listed;
    }
    const std::string query = fmt::format("SELECT JSON FROM ContainerConfig WHERE ID = '{}'", id);
    return lists_ports(Sqlite().ask(store + "/db.sql", query), id).value_or(false);
  } catch (const sys::Error&) {
    return false;  // the port then leads nowhere
  }
}

}  // namespace runwax::plan
