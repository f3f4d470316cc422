#include "runwax/receipt/record.hpp"

#include <sys/file.h>

#include <set>

#include "runwax/digest/digest.hpp"
#include "runwax/json/escaped.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

constexpr const char* kRecordsDirectory = "runs";
// An empty file for each project that has a record, named by the digest of its path.
constexpr const char* kProjectsDirectory = "projects";
constexpr std::string_view kRecordSuffix = ".json";
constexpr int kRecordVersion = 1;

std::string record_name(const std::string& run_id) {
  return run_id + std::string(kRecordSuffix);
}

std::string project_name(const std::string& project) {
  return digest::of_bytes(project).hex();
}

std::string record_text(const Record& record) {
  return json::dump(json::object({{"version", kRecordVersion},
                                  {"projects", json::escaped(record.projects)},
                                  {"arguments", json::escaped(record.arguments)},
                                  {"applied", json::array(record.applied)}}));
}

Record read_record(const policy::PrivateDirectory& records, const std::string& run_id) {
  const std::string name = record_name(run_id);
  const sys::Fd file = records.try_open_file(name, O_RDONLY);
  if (!file) {
    return {};
  }
  const json::Document document(sys::join_path(records.path(), name), sys::read_all(file.get()));
  const json::Node root = document.root();
  if (root["version"].number<int>() != kRecordVersion) {
    root["version"].fail("a newer runwax wrote this; use that one");
  }
  return {json::unescaped(root["projects"]), json::unescaped(root["arguments"]),
          root["applied"].strings()};
}

policy::PrivateDirectory lock_records(const policy::PrivateDirectory& data) {
  policy::PrivateDirectory records = data.subdirectory(kRecordsDirectory);
  sys::lock_file(records.fd(), LOCK_EX, records.path());
  return records;
}

}  // namespace

Record Records::of(const std::string& run_id) const {
  try {
    const auto records = data_.try_subdirectory(kRecordsDirectory);
    return records ? read_record(*records, run_id) : Record();
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("the record of run {} is unusable: {}", run_id, error.what()));
    return {};
  }
}

std::vector<std::string> Records::run_ids() const {
  std::vector<std::string> ids;
  if (const auto records = data_.try_subdirectory(kRecordsDirectory)) {
    for (const std::string& name : sys::list_directory(records->fd())) {
      if (name.ends_with(kRecordSuffix)) {
        ids.push_back(name.substr(0, name.size() - kRecordSuffix.size()));
      }
    }
  }
  return ids;
}

bool Records::may_name(const std::string& project) const {
  return sys::try_stat(data_.fd(), sys::join_path(kProjectsDirectory, project_name(project)))
      .has_value();
}

void Records::change(const std::string& run_id, const std::function<void(Record&)>& edit) const {
  const policy::PrivateDirectory records = lock_records(data_);
  Record record = of(run_id);
  edit(record);
  for (const std::string& project : record.projects) {
    std::ignore =
        data_.subdirectory(kProjectsDirectory).open_file(project_name(project), O_RDONLY | O_CREAT);
  }
  sys::replace_under_lock(records.fd(), record_name(run_id), record_text(record), 0600,
                          sys::Durability::kCached);
}

void Records::try_sync(const std::string& run_id) const {
  const std::string path = sys::join_path(kRecordsDirectory, record_name(run_id));
  if (const sys::Fd file = sys::try_open(data_.fd(), path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK)) {
    ::fsync(file.get());
  }
}

void Records::remove(const std::vector<std::string>& run_ids) const {
  if (!data_.try_subdirectory(kRecordsDirectory)) {
    return;
  }
  const policy::PrivateDirectory records = lock_records(data_);
  sys::remove_unfinished_replacement(records.fd());
  for (const std::string& run_id : run_ids) {
    sys::remove_tree(records.fd(), record_name(run_id));
  }
  const auto projects = data_.try_subdirectory(kProjectsDirectory);
  if (!projects) {
    return;
  }
  const std::vector<std::string> names = sys::list_directory(projects->fd());
  std::set<std::string> unused(names.begin(), names.end());
  for (const std::string& run_id : this->run_ids()) {
    for (const std::string& project : of(run_id).projects) {
      unused.erase(project_name(project));
    }
  }
  for (const std::string& name : unused) {
    sys::remove_tree(projects->fd(), name);
  }
}

}  // namespace runwax::receipt
