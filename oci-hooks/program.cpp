#include "program.hpp"

#include <algorithm>

#include "runwax/messages/hook.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::hook {
namespace {

constexpr off_t kMaxProgramGiB = 128;  // more could not be hashed in the time that the hook has

receipt::File describe_file(const std::string& path, const sys::Fd& place) {
  const struct stat status = sys::stat_fd(place.get());
  if (!S_ISREG(status.st_mode)) {
    sys::fail("the program is not a regular file");
  }
  if (status.st_size > kMaxProgramGiB << 30) {
    throw Refusal(
        code::kTooLarge,
        fmt::format("the entry program is larger than the limit of {} GiB", kMaxProgramGiB),
        "start it from a script");
  }
  const sys::Fd file = sys::open_file(AT_FDCWD, sys::fd_path(place.get()), O_RDONLY);
  return {path, digest::of_file(file.get())};
}

std::vector<std::string_view> split_words(std::string_view words) {
  std::vector<std::string_view> list;
  for (size_t end = 0; (end = words.find('\0')) != std::string_view::npos;) {
    list.push_back(words.substr(0, end));
    words.remove_prefix(end + 1);
  }
  return list;
}

// For a script, the kernel puts the interpreter and the script's path in place of the first
// argument. Nothing if it is no script.
std::optional<receipt::File> describe_script(const HeldProcess& process,
                                             const messages::ExpectedProcess& expected) {
  const std::string command_line = process.read("cmdline");
  if (digest::of_bytes(command_line) == expected.command) {
    return {};
  }
  const std::vector<std::string_view> words = split_words(command_line);
  const auto count = expected.argument_count;
  if (words.size() <= count ||
      digest::of_words(std::span(words).last(count - 1)) != expected.later_arguments) {
    sys::fail("the process has other arguments than it was given");
  }
  // binfmt_misc may keep the first argument, after the path. With a slash, it is that path.
  const size_t last = words.size() - count;
  const std::string_view given = words[sys::contains(words[last], '/') ? last : last - 1];
  const std::string path =
      given.starts_with('/') ? std::string(given) : sys::join_path(process.read_link("cwd"), given);
  const sys::Fd script = process.root().try_open(path, O_PATH);
  sys::check(script.get(), "open the script");
  return describe_file(sys::read_link(AT_FDCWD, sys::fd_path(script.get())), script);
}

}  // namespace

receipt::Executable measure_program(const HeldProcess& process,
                                    const messages::ExpectedProcess& expected,
                                    const std::vector<digest::Digest>& allowed) {
  const receipt::File program =
      describe_file(process.read_link("exe"), process.open("exe", O_PATH));
  const auto script = describe_script(process, expected);
  const digest::Digest entry = script.value_or(program).digest;
  if (!allowed.empty() && !sys::contains(allowed, entry)) {
    throw Refusal(code::kExecutableMismatch,
                  fmt::format("the entry program has the digest {}", entry.text()),
                  "run one that the template's \"executables\" lists, or add this one");
  }
  return {{program}, script};
}

receipt::User describe_user(const HeldProcess& process, const messages::ExpectedProcess& expected) {
  const auto uid = expected.uid;
  const auto gid = expected.gid;
  const auto uids = runtime::parse_id_map(process.read("uid_map"));
  if (spec::outer_id(uids, uid) != process.status_number("Uid") ||
      spec::outer_id(runtime::parse_id_map(process.read("gid_map")), gid) !=
          process.status_number("Gid")) {
    sys::fail("the process has another user than it was given");
  }
  // A process with capabilities can become any user that is mapped.
  const bool is_mapped =
      std::any_of(uids.begin(), uids.end(), [](const auto& range) { return range.host_id == 0; });
  const bool host_root =
      sys::zero_is_host_root() && (process.status_number("Uid") == 0 ||
                                   (is_mapped && process.status_number("CapPrm", 16) != 0));
  return {uid, gid, host_root};
}

}  // namespace runwax::hook
