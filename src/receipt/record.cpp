#include "runwax/receipt/record.hpp"

#include <algorithm>
#include <set>

#include "runwax/digest/digest.hpp"
#include "runwax/json/codec.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

constexpr const char* kRecordsDirectory = "runs";
// An empty file for each project that has a record, named by the digest of its path. A container
// gets one too, since no id is an absolute path.
constexpr const char* kProjectsDirectory = "projects";
// A line that no alias can be.
constexpr std::string_view kDropped = "/dropped";
constexpr std::string_view kInTree = "/in-tree/";  // and the alias
constexpr std::string_view kInPart = "/in-part/";  // likewise

struct FirstLine {
  static constexpr int kVersion = 1;

  std::vector<std::string> projects;
  std::vector<std::string> arguments;
  json::IfSet<std::string> first_of_line;
  json::IfSet<std::string> container;
  json::IfSet<uint64_t> task_at;
};

std::string index_name(const std::string& directory) {
  return digest::of_bytes(directory).hex();
}

std::vector<std::string> index_names(const Record& record) {
  std::vector<std::string> names = record.holders_of_files();
  names.insert(names.end(), record.projects.begin(), record.projects.end());
  if (!record.container.empty()) {
    names.push_back(record.container);
  }
  std::ranges::transform(names, names.begin(), index_name);
  return names;
}

std::optional<Record> read_record(const site::PrivateDirectory& records,
                                  const std::string& run_id) {
  const sys::Fd file = records.try_open_file(run_id, O_RDONLY);
  const std::string text = file ? sys::read_all(file.get()) : "";
  // A line without its end is still being written, or its writer was killed.
  const auto lines = sys::split(std::string_view(text).substr(0, text.rfind('\n') + 1), '\n');
  if (lines.empty()) {
    return std::nullopt;
  }
  auto [projects, arguments, first, container, task_at] = json::deserialize<FirstLine>(
      sys::join_path(records.path(), run_id), std::string(lines.front()));
  Record record{.projects = std::move(projects),
                .arguments = std::move(arguments),
                .first_of_line = json::or_default(first),
                .container = json::or_default(container),
                .task_at = task_at};
  for (const std::string_view line : std::span(lines).subspan(1)) {
    std::string_view alias = sys::trim(line);
    std::vector<std::string>& list = alias.starts_with(kInTree)   ? record.in_tree
                                     : alias.starts_with(kInPart) ? record.in_part
                                                                  : record.applied;
    alias.remove_prefix(alias.rfind('/') + 1);
    if (line == kDropped) {
      record.dropped = true;
      continue;
    }
    std::erase(list, alias);
    if (!line.starts_with(' ')) {
      list.emplace_back(alias);
    }
  }
  return record;
}

}  // namespace

bool Record::may_be_taken(const std::string& alias) const {
  return sys::contains(applied, alias) || sys::contains(in_tree, alias) ||
         sys::contains(in_part, alias);
}

std::vector<std::string> Record::holders_of_files() const {
  std::vector<std::string> holders;
  for (const std::string& path : projects) {
    if (struct stat status{}; ::lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
      holders.push_back(sys::parent_path(path));
    }
  }
  return holders;
}

bool Project::has(const Record& record) const {
  return sys::contains(record.projects, directory) ||
         (with_files && sys::contains(record.holders_of_files(), directory));
}

std::optional<Record> Records::find(const std::string& run_id) const {
  const auto records = data_.try_subdirectory(kRecordsDirectory);
  return records ? read_record(*records, run_id) : std::nullopt;
}

bool Records::has(const std::string& run_id) const {
  return sys::try_stat(data_.fd(), sys::join_path(kRecordsDirectory, run_id)).has_value();
}

std::string Records::identity() const {
  struct statx status{};
  if (::statx(data_.fd(), kRecordsDirectory, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME,
              &status) < 0) {
    return "none";
  }
  return fmt::format("{}:{}.{}", status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
}

Record Records::of(const std::string& run_id) const {
  try {
    return find(run_id).value_or(Record());
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("the record of run {} is unusable: {}", run_id, error.what()));
    return {};
  }
}

std::vector<std::string> Records::run_ids() const {
  const auto records = data_.try_subdirectory(kRecordsDirectory);
  return records ? sys::list_directory(records->fd()) : std::vector<std::string>();
}

bool Records::may_name(const std::string& directory) const {
  return sys::try_stat(data_.fd(), sys::join_path(kProjectsDirectory, index_name(directory)))
      .has_value();
}

void Records::add(const std::string& run_id, const Record& record) const {
  const site::PrivateDirectory records = data_.locked_subdirectory(kRecordsDirectory);
  const sys::Fd file = records.open_file(run_id, O_WRONLY | O_CREAT);
  if (sys::stat_fd(file.get()).st_size > 0) {
    return;
  }
  try {
    for (const std::string& name : index_names(record)) {
      std::ignore = data_.subdirectory(kProjectsDirectory).open_file(name, O_RDONLY | O_CREAT);
    }
    const FirstLine line{record.projects, record.arguments,
                         json::unless_default(record.first_of_line),
                         json::unless_default(record.container), record.task_at};
    sys::with_context(sys::join_path(records.path(), run_id),
                      [&] { sys::write_all(file.get(), json::serialize(line) + "\n"); });
  } catch (const sys::Error&) {
    ::unlinkat(records.fd(), run_id.c_str(), 0);
    throw;
  }
}

void Records::note(const std::string& run_id, const std::string& line, bool is_so) const {
  add(run_id, {});
  sys::write_all(
      data_.locked_subdirectory(kRecordsDirectory).open_file(run_id, O_WRONLY | O_APPEND).get(),
      (is_so ? "" : " ") + line + "\n");
}

void Records::note_applied(const std::string& run_id, const std::string& alias,
                           bool applied) const {
  if (sys::contains(of(run_id).applied, alias) != applied) {
    note(run_id, alias, applied);
  }
}

void Records::note_in_tree(const std::string& run_id, const std::string& alias, bool is_so) const {
  if (sys::contains(of(run_id).in_tree, alias) != is_so) {
    note(run_id, std::string(kInTree) + alias, is_so);
  }
}

void Records::note_in_part(const std::string& run_id, const std::string& alias) const {
  if (!sys::contains(of(run_id).in_part, alias)) {
    note(run_id, std::string(kInPart) + alias, /*is_so=*/true);
  }
}

void Records::note_dropped(const std::string& run_id) const {
  if (!of(run_id).dropped) {
    note(run_id, std::string(kDropped), /*is_so=*/true);
  }
}

void Records::try_sync(const std::string& run_id) const {
  const std::string path = sys::join_path(kRecordsDirectory, run_id);
  if (const sys::Fd file = sys::try_open(data_.fd(), path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK)) {
    ::fsync(file.get());
  }
}

void Records::remove(const std::vector<std::string>& run_ids) const {
  if (!data_.try_subdirectory(kRecordsDirectory)) {
    return;
  }
  const site::PrivateDirectory records = data_.locked_subdirectory(kRecordsDirectory);
  for (const std::string& run_id : run_ids) {
    sys::remove_tree(records.fd(), run_id);
  }
  const auto projects = data_.try_subdirectory(kProjectsDirectory);
  if (!projects) {
    return;
  }
  const std::vector<std::string> names = sys::list_directory(projects->fd());
  std::set<std::string> unused(names.begin(), names.end());
  for (const std::string& run_id : this->run_ids()) {
    for (const std::string& name : index_names(of(run_id))) {
      unused.erase(name);
    }
  }
  for (const std::string& name : unused) {
    sys::remove_tree(projects->fd(), name);
  }
}

}  // namespace runwax::receipt
