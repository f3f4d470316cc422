#include "runwax/layout/trust.hpp"

#include <algorithm>
#include <map>

#include "real_path.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/policy/roots.hpp"
#include "runwax/policy/trust_variables.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::layout {
namespace {

// A directory, since the empty file that a mount leaves behind would change the image's digest.
constexpr std::string_view kTrustDirectory = "/run/runwax-ca";

struct TrustFile {
  const char* name;
  bool has_roots;
  std::string_view variables;  // that are to name it
};

// Most tools take the file in place of their own roots. Node adds it to its own, and would spend
// tens of milliseconds at each start on a whole bundle.
constexpr std::array<TrustFile, 2> kTrustFiles{{
    {"bundle.pem", true, policy::kBundleVariables},
    {"extra.pem", false, policy::kExtraRootVariables},
}};

// The whole certificates alone: one damaged block makes a tool drop the file, and a key beside them
// may not be for the workload's user to read.
std::string certificates_in(std::string_view text) {
  constexpr std::string_view kBegin = "-----BEGIN ";
  std::string found;
  for (size_t start = text.find(kBegin); start != std::string_view::npos;) {
    const size_t next = text.find(kBegin, start + kBegin.size());
    const std::string_view block = text.substr(start, next - start);
    for (const std::string_view label : {"CERTIFICATE-----", "TRUSTED CERTIFICATE-----"}) {
      const std::string last_line = fmt::format("\n-----END {}", label);
      const size_t end = block.find(last_line);
      if (block.substr(kBegin.size()).starts_with(label) && end != std::string_view::npos) {
        found.append(block.substr(0, end + last_line.size())).append("\n");
      }
    }
    start = next;
  }
  return found;
}

// Finds files as the workload will, before the mounts are attached.
class RunFiles {
 public:
  explicit RunFiles(const Layout& layout)
      : layout_(layout), image_(sys::duplicate(layout.placements().front().mount.get())) {}

  // With the image's symlinks resolved, as far as the image has the path.
  [[nodiscard]] std::string real_path(const std::string& path) const {
    return real_path_in(image_, path);
  }

  // The mount that shows a real path.
  [[nodiscard]] const Placement& holder_of(const std::string& path) const {
    const Placement* holder = &layout_.placements().front();
    for (const Placement& one : layout_.placements()) {
      if (sys::path_within(path, one.target) && sys::path_within(one.target, holder->target)) {
        holder = &one;
      }
    }
    return *holder;
  }

  // Empty unless a real path leads to a regular file that we can read.
  [[nodiscard]] std::string certificates_at(const std::string& path) const {
    const sys::Fd place = reach(path);
    if (!place || !S_ISREG(sys::stat_fd(place.get()).st_mode)) {
      return {};
    }
    if (std::cmp_greater(sys::stat_fd(place.get()).st_size, policy::kMaxRootsBytes)) {
      throw Refusal(code::kTooLarge,
                    fmt::format("the certificates in {} have more than the limit of {} bytes",
                                sys::quoted(path), policy::kMaxRootsBytes),
                    "keep only those that the run needs",
                    "a file of certificates is larger than the limit");
    }
    const sys::Fd file = sys::try_open(AT_FDCWD, sys::fd_path(place.get()), O_RDONLY);
    return file ? certificates_in(sys::read_all(file.get(), policy::kMaxRootsBytes)) : "";
  }

 private:
  [[nodiscard]] sys::Fd reach(const std::string& path) const {
    const Placement& holder = holder_of(path);
    sys::Fd top = holder.mount ? sys::duplicate(holder.mount.get())
                               : sys::open_file(holder.filesystem, holder.path, O_PATH);
    if (path == holder.target) {
      return top;
    }
    const sys::Root root(std::move(top));
    sys::Fd place = root.try_open(path.substr(holder.target.size()), O_PATH);
    const auto hides_it = [&](const std::string& covered) {
      return sys::path_within(path_in(root, place.get()), "/" + covered);
    };
    return place && std::ranges::none_of(holder.covered, hides_it) ? std::move(place) : sys::Fd();
  }

  const Layout& layout_;
  sys::Root image_;
};

using Certificates = std::map<std::string, std::string>;  // by the real path of their file

void add_certificates(const RunFiles& files, const std::string& path, Certificates& all) {
  const std::string real = files.real_path(path);
  if (std::string found = all.contains(real) ? "" : files.certificates_at(real); !found.empty()) {
    all[real] = std::move(found);
  }
}

// The file's variables lose the values that the image or the engine gave them.
std::string content_of(const TrustFile& file, const spec::Process& process, const RunFiles& files,
                       const Certificates& bundles) {
  Certificates all = file.has_roots ? bundles : Certificates();
  for (const std::string_view variable : sys::split(file.variables, ' ')) {
    if (const auto path = spec::find_variable(process.env, variable)) {
      add_certificates(files, sys::clean_path(sys::resolve_path(process.cwd, *path)), all);
    }
  }
  // Without a bundle, tools had roots of their own, which the variables now put aside.
  std::string content = file.has_roots && bundles.empty() ? policy::read_roots("") : "";
  for (const auto& [path, certificates] : all) {
    content.insert(0, certificates);
  }
  return content;
}

}  // namespace

std::vector<std::string> trust_variables() {
  std::vector<std::string> entries;
  for (const TrustFile& file : kTrustFiles) {
    for (const std::string_view variable : sys::split(file.variables, ' ')) {
      entries.push_back(fmt::format("{}={}/{}", variable, kTrustDirectory, file.name));
    }
  }
  return entries;
}

void place_trust(const plan::AcceptedPlan& plan, std::string_view authority, Layout& layout) {
  const std::string ours = certificates_in(authority);
  const RunFiles files(layout);
  Certificates bundles;
  for (const char* path : policy::kSystemBundles) {
    add_certificates(files, path, bundles);
  }
  const DiskDirectory place = make_disk_directory(layout.add_sealed_filesystem(), "trust");
  const int directory = place.directory.get();
  for (const TrustFile& file : kTrustFiles) {
    sys::create_file(directory, file.name, ours + content_of(file, plan.process(), files, bundles),
                     0);
    sys::check(::fchmodat(directory, file.name, 0444, 0), "set the mode of {}", file.name);
  }
  sys::check(::fchmod(directory, 0755), "set the mode of {}", kTrustDirectory);
  layout.place({.target = std::string(kTrustDirectory),
                .kind = Placement::Kind::kOwnFile,
                .filesystem = place.filesystem,
                .path = place.name});
  for (const auto& [path, certificates] : bundles) {
    if (files.holder_of(path).kind == Placement::Kind::kImage && !policy::is_system_path(path)) {
      layout.replace_image_file(path, ours + certificates);
    }
  }
}

}  // namespace runwax::layout
