#include "filters.hpp"

#include <set>

#include "runwax/git/names.hpp"
#include "runwax/git/settings.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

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

std::string attribute_line(std::string_view path) {
  std::string pattern = "/";
  for (const char letter : path) {
    pattern.append(sys::contains(std::string_view("*?[\\"), letter) ? "\\" : "").push_back(letter);
  }
  const std::string quoted = quote_name(pattern);
  return fmt::format("{} filter=runwax -text\n",
                     quoted.starts_with('"') ? quoted : '"' + quoted + '"');
}

void share_file(int file, std::string_view blob, int shared) {
  const auto size = static_cast<uint64_t>(sys::stat_fd(file).st_size);
  const sys::Fd copy =
      sys::try_open(shared, fmt::format("smudge/{}", blob), O_WRONLY | O_CREAT | O_EXCL, 0644);
  if (!copy && errno == EEXIST) {
    return;
  }
  BlobHasher hasher(size, blob.size());
  views::read_range(file, 0, size, [&](std::string_view bytes) {
    hasher.update(bytes);
    sys::write_all(copy.get(), bytes);
  });
  sys::replace_file(shared, "clean/" + hasher.finish(), blob, 0644);
}

}  // namespace

FilterFiles share_filtered_files(const FoundRepository& found, std::span<const IndexEntry> index,
                                 const RepositoryPlaces& places) {
  // A filter of the image's would keep content where no patch or bundle has it.
  FilterFiles files{.attributes = "* -filter\n"};
  const std::vector<std::string_view> filtered = sys::split(found.survey.filtered, '\0');
  if (filtered.empty() || found.survey.status == "?") {
    return files;
  }
  std::set<std::string_view> unchanged(filtered.begin(), filtered.end());
  for (const std::string_view change : sys::split(found.survey.status, '\0')) {
    if (change.size() > 3 && change[1] != ' ') {
      unchanged.erase(change.substr(3));
    }
  }
  for (const std::string way : {"clean", "smudge"}) {
    sys::check(::mkdirat(places.shared, way.c_str(), 0755), "make a directory");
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
      share_file(file.get(), entry.id, places.shared);
      files.attributes += attribute_line(entry.path);
    }
  }
  return files;
}

}  // namespace runwax::git
