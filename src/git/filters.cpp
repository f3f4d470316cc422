#include "filters.hpp"

#include <algorithm>
#include <set>

#include "rules.hpp"
#include "runwax/git/names.hpp"
#include "runwax/git/settings.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/ignore.hpp"

namespace runwax::git {
namespace {

// It needs only sh, cat, rm and git of the image. Content that no table names passes unchanged.
constexpr std::string_view kFilter = R"sh(copy=/tmp/.runwax-filter.$$
trap 'rm -f "$copy"' EXIT
cat >"$copy" && known=$1/$(git hash-object --no-filters "$copy") || exit
if [ ! -f "$known" ]; then
  cat "$copy"
elif [ "${1##*/}" = smudge ]; then
  cat "$known"
else
  git cat-file blob "$(cat "$known")"
fi
)sh";

constexpr std::array<const char*, 2> kWays{"clean", "smudge"};

std::string literal_pattern(std::string_view path) {
  std::string pattern = path.empty() ? "" : "/";
  for (const char letter : path) {
    pattern.append(sys::contains(std::string_view("*?[\\"), letter) ? "\\" : "").push_back(letter);
  }
  return pattern;
}

std::string attribute_line(std::string_view pattern, std::string_view attributes) {
  const std::string quoted = quote_name(pattern);
  return fmt::format("{} {}\n", quoted.starts_with('"') ? quoted : '"' + quoted + '"', attributes);
}

// What the attributes of `directory` say of filters, from the top, and with ours for the host's.
std::string filter_rules(std::string_view directory, std::string_view text, const Words& filters) {
  std::string rules;
  for (std::string line : words_of(rules_for("", text, RuleKind::kAttributes))) {
    std::ranges::replace(line, '\t', ' ');
    const size_t end = std::min(line.find(' '), line.size());
    std::string_view rest = std::string_view(line).substr(line.starts_with('"') ? 0 : end);
    if (line.starts_with("[attr]") || line.starts_with('!') ||
        std::ranges::count(rest, '"') % 2 != 0) {
      continue;
    }
    std::string pattern = line.starts_with('"') ? take_quoted_name(rest) : line.substr(0, end);
    pattern.insert(0, pattern.starts_with('/')                 ? ""
                      : pattern.find('/') != std::string::npos ? "/"
                                                               : "/**/");
    for (const std::string_view word : sys::split(rest, ' ')) {
      if (word.starts_with("filter=") || word == "-filter" || word == "!filter") {
        const bool is_ours = sys::contains(filters, word.substr(word.find('=') + 1));
        rules += attribute_line(literal_pattern(directory) + pattern,
                                is_ours ? "filter=runwax" : "-filter");
      }
    }
  }
  return rules;
}

// So that a file is swapped under a new name too. The weakest rules come first.
std::string all_filter_rules(const FoundRepository& found, std::span<const IndexEntry> index,
                             int view) {
  const Words filters = words_of(found.survey.filters);
  if (filters.empty()) {
    return "";
  }
  std::set<std::string_view> directories{""};
  const auto add = [&](std::string_view path) {
    if (views::name_of(path) == ".gitattributes") {
      directories.insert(views::parent_of(path));
    }
  };
  std::ranges::for_each(index, add, &IndexEntry::path);
  std::ranges::for_each(sys::split(found.survey.untracked, '\0'), add);
  std::string rules = filter_rules("", found.survey.attributes, filters);
  for (const std::string_view directory : directories) {
    const std::string path =
        views::child_path(found.path, views::child_path(directory, ".gitattributes"));
    rules += filter_rules(directory,
                          views::try_read_regular(view, path, views::kMaxIgnoreBytes).value_or(""),
                          filters);
  }
  return rules + filter_rules("", found.survey.last_attributes, filters);
}

void make_tables(int shared) {
  for (const char* way : kWays) {
    sys::check(::mkdirat(shared, way, 0755), "make a directory");
  }
}

void share_file(views::Stored content, uint64_t size, std::string_view blob, int shared) {
  const sys::Fd copy =
      sys::try_open(shared, fmt::format("smudge/{}", blob), O_WRONLY | O_CREAT | O_EXCL, 0644);
  if (!copy && errno == EEXIST) {
    return;
  }
  BlobHasher hasher(size, blob.size());
  views::read_range(content.file, content.offset, size, [&](std::string_view bytes) {
    hasher.update(bytes);
    sys::write_all(copy.get(), bytes);
  });
  sys::replace_file(shared, "clean/" + hasher.finish(), blob, 0644);
}

}  // namespace

FilterFiles share_filtered_files(const FoundRepository& found, std::span<const IndexEntry> index,
                                 const RepositoryPlaces& places) {
  // A filter of the image's would keep content where no patch or bundle has it.
  FilterFiles files{.attributes = "* -filter\n" + all_filter_rules(found, index, places.view)};
  const std::vector<std::string_view> filtered = sys::split(found.survey.filtered, '\0');
  if (filtered.empty() || found.survey.status == kUnknownStatus) {
    return files;
  }
  std::set<std::string_view> unchanged(filtered.begin(), filtered.end());
  for (const std::string_view change : sys::split(found.survey.status, '\0')) {
    if (change.size() > 3 && change[1] != ' ') {
      unchanged.erase(change.substr(3));
    }
  }
  make_tables(places.shared);
  for (const std::string way : kWays) {
    files.config += format_setting("filter.runwax." + way,
                                   fmt::format("sh {0}/filter {0}/{1}", places.shared_target, way));
  }
  sys::create_file(places.shared, "filter", kFilter, 0644);
  for (const IndexEntry& entry : index) {
    const sys::Fd file =
        unchanged.contains(entry.path)
            ? views::try_open_regular(places.view, views::child_path(found.path, entry.path))
            : sys::Fd();
    if (file) {
      share_file({file.get()}, static_cast<uint64_t>(sys::stat_fd(file.get()).st_size), entry.id,
                 places.shared);
      files.swapped.emplace(entry.path, entry.id);
      files.attributes += attribute_line(literal_pattern(entry.path), "filter=runwax -text");
    }
  }
  return files;
}

bool is_filter_table(std::string_view path) {
  return std::ranges::count(path, '/') == 1 && sys::contains(kWays, views::name_of(path));
}

void share_stored_files(const MadeRepository& made, const views::Baseline& input, int shared) {
  if (!made.swapped.empty()) {
    make_tables(shared);
  }
  for (const auto& [path, blob] : made.swapped) {
    if (const auto* entry = views::find_entry(input.entries, views::child_path(made.path, path))) {
      share_file({input.store.get(), entry->offset}, entry->size, blob, shared);
    }
  }
}

}  // namespace runwax::git
