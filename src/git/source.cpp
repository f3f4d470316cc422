#include "runwax/git/source.hpp"

#include <algorithm>

#include "open_umask.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::git {
namespace {

// git's own words may hold a path of the host's, so they go to the log.
constexpr const char* kDamaged = "git cannot read a repository of the source, so the view lacks it";

const FoundRepository* holder_of_source(const Selection& selection) {
  const auto& all = selection.repositories;
  return all.empty() || !all.front().path.empty() ? nullptr : &all.front();
}

// Those that the copy has, and that git finds changed or does not look at.
Words list_dirty(const Selection& selection, const views::Entries& entries) {
  Words paths;
  for (const FoundRepository& repository : selection.repositories) {
    const auto add = [&](std::string_view name) {
      std::string path = views::child_path(repository.path, name);
      if (!selection.left_out.hidden.cover(path, /*is_directory=*/false)) {
        paths.push_back(std::move(path));
      }
    };
    const Survey& survey = repository.survey;
    if (survey.status == kUnknownStatus) {
      // It stands for any file, so no pattern may hide it.
      paths.push_back(views::child_path(repository.path, kUnknownStatus));
    } else {
      for (const std::string_view change : sys::split(survey.status, '\0')) {
        add(change.substr(3));
      }
    }
    std::ranges::for_each(sys::split(survey.untracked, '\0'), add);
    for (const IndexEntry& entry : parse_index(survey.index)) {
      if ((entry.is_skipped() || entry.is_assumed_unchanged()) &&
          views::find_entry(entries, views::child_path(repository.path, entry.path)) != nullptr) {
        add(entry.path);
      }
    }
  }
  return paths;
}

std::optional<Base> describe_base(const Selection& selection, bool has_changes) {
  const FoundRepository* const holder = holder_of_source(selection);
  if (holder == nullptr) {
    return std::nullopt;
  }
  Base base{.dirty = has_changes, .prefix = json::unless_default(holder->location.prefix)};
  if (const auto refs = parse_refs(holder->survey.refs); !refs.empty() && !refs[0].id.empty()) {
    base.commit = refs[0].id;
  }
  uint64_t filtered = 0;
  for (const FoundRepository& repository : selection.repositories) {
    filtered += static_cast<uint64_t>(std::ranges::count(repository.survey.filtered, '\0'));
    base.dirty = base.dirty || !repository.survey.failure.empty();
  }
  base.filtered = json::unless_default(filtered);
  return base;
}

timespec time_now() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  return now;
}

// git looked before the copy was made, so it cannot vouch for these.
bool any_written_since(const views::Entries& entries, timespec then) {
  const auto order = [](timespec time) { return std::pair(time.tv_sec, time.tv_nsec); };
  return std::ranges::any_of(entries, [&, now = time_now()](const views::Entry& entry) {
    return order(then) < order(entry.modified) && order(entry.modified) <= order(now);
  });
}

class RepositoryAdder {
 public:
  RepositoryAdder(int view, const SourceRules& rules, const RepositoryRoom& room,
                  CopiedSource& copy)
      : view_(view), rules_(rules), room_(room), copy_(copy) {}

  void add(const FoundRepository& found) {
    const std::string place = views::child_path(found.path, ".git");
    if (copy_.left_out.hidden.match(place, /*is_directory=*/true)) {
      return;
    }
    sys::Fd made;
    try {
      made = make(found);
    } catch (const Refusal&) {
      throw;
    } catch (const sys::Error& error) {
      sys::log_warning(fmt::format("{}: the view gets no {}: {}", rules_.copy.label,
                                   sys::printable(place), error.what()));
      if (copy_.base) {
        copy_.base->error = kDamaged;
      }
      return;
    }
    copy_git_directory(made.get(), view_, found.path, rules_.copy, copy_.entries);
  }

 private:
  sys::Fd make(const FoundRepository& found) {
    if (!found.survey.failure.empty() || !found.location.directories) {
      sys::fail("{}", sys::printable(found.survey.failure));
    }
    const std::vector<sys::Fd> objects = views::find_object_directories(
        *found.location.directories, found.path,
        views::origin_if_above(found.location.top.get(), rules_.origin), rules_.copy.label);
    if (objects.empty()) {
      sys::fail("its objects are no directory");
    }
    const std::string number = std::to_string(count_++);
    room_directory_ = room_directory_ < 0 ? room_.make_directory() : room_directory_;
    const OpenUmask umask;
    const auto make_directory = [&](const std::string& path) {
      ::mkdirat(room_directory_, path.c_str(), 0755);
      return sys::open_directory(room_directory_, path);
    };
    make_directory("shared");
    const sys::Fd work = make_directory(number);
    const sys::Fd shared = make_directory("shared/" + number);
    copy_.repositories.made.push_back(make_repository(
        found, objects, rules_,
        {view_, work.get(), shared.get(), room_.shared_target + "/" + number}, room_.data));
    copy_.repositories.program = found.program;
    return sys::open_directory(work.get(), "made");
  }

  int view_;
  const SourceRules& rules_;
  const RepositoryRoom& room_;
  CopiedSource& copy_;
  int room_directory_ = -1;
  size_t count_ = 0;
};

}  // namespace

CopiedSource copy_source(int source, int destination_directory, const std::string& name,
                         const SourceRules& rules, const RepositoryRoom& room) {
  const timespec began = time_now();
  Selection selection = select(source, rules, Extent::kWhole);
  CopiedSource copy{.entries = views::copy_listed(source, std::move(selection.entries),
                                                  destination_directory, name, rules.copy)};
  copy.repositories.dirty_paths = list_dirty(selection, copy.entries);
  copy.base = describe_base(
      selection, !copy.repositories.dirty_paths.empty() || any_written_since(copy.entries, began));
  copy.sha256 = copy.base && holder_of_source(selection)->survey.is_sha256();
  copy.left_out = std::move(selection.left_out);
  copy.repositories.is_subdirectory = copy.base && copy.base->prefix;
  copy.repositories.borrowed = std::move(selection.borrowed);
  // From the copy, which nobody else can reach yet.
  for (const views::Entry& entry : copy.entries) {
    if (views::name_of(entry.path) == ".gitignore") {
      copy.left_out.ignored.read(std::string(views::parent_of(entry.path)), destination_directory,
                                 entry.path, rules.copy.label);
    }
  }
  RepositoryAdder adder(destination_directory, rules, room, copy);
  for (const FoundRepository& found : selection.repositories) {
    adder.add(found);
  }
  for (const MadeRepository& made : copy.repositories.made) {
    copy.left_out.repositories.insert(made.path);
  }
  copy.measurement = views::measure_copy(source, copy.entries);
  return copy;
}

views::Measurement measure_source(int source, const SourceRules& rules) {
  Selection selection = select(source, rules, Extent::kFiles);
  return views::measure_copy(
      source, views::copy_listed(source, std::move(selection.entries), -1, "", rules.copy));
}

std::optional<Base> base_of_source(int source, const SourceRules& rules) {
  const Selection selection = select(source, rules, Extent::kWhole);
  return describe_base(selection, !list_dirty(selection, selection.entries).empty());
}

}  // namespace runwax::git
