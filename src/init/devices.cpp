#include <sys/sysmacros.h>

#include "context.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::init {
namespace {

mode_t node_type(const spec::Device& device) {
  if (device.type == 'p') {
    return S_IFIFO;
  }
  return device.type == 'b' ? S_IFBLK : S_IFCHR;
}

bool is_node_of(const struct stat& status, const spec::Device& device) {
  return (status.st_mode & S_IFMT) == node_type(device) &&
         (device.type == 'p' || status.st_rdev == makedev(device.major, device.minor));
}

// Empty if the kernel does not say.
std::string kernels_path(const std::string& by_number) {
  constexpr std::string_view kKey = "DEVNAME=";
  const sys::Fd file = sys::try_open(AT_FDCWD, fmt::format("/sys{}/uevent", by_number), O_RDONLY);
  const std::string lines = file ? sys::read_all(file.get()) : "";
  for (const std::string_view line : sys::split(lines, '\n')) {
    if (line.starts_with(kKey)) {
      return sys::join_path("/dev", line.substr(kKey.size()));
    }
  }
  return "";
}

void bind_host_node(const Context& context, const spec::Device& device) {
  const auto try_bind = [&](const std::string& path) {
    const sys::Fd node = sys::try_open(AT_FDCWD, path, O_PATH);
    const bool found = node && is_node_of(sys::stat_fd(node.get()), device);
    if (found) {
      bind_onto(node.get(), context.root().ensure_file(device.path).get());
    }
    return found;
  };
  // Only udev makes the links by number.
  const std::string by_number = fmt::format("/dev/{}/{}:{}", device.type == 'b' ? "block" : "char",
                                            device.major, device.minor);
  if (try_bind(device.path) || try_bind(by_number) || try_bind(kernels_path(by_number))) {
    return;
  }
  sys::fail("cannot make a device here, and the host has no {} with the numbers {}:{} to bind",
            device.path, device.major, device.minor);
}

}  // namespace

void run(Context& context, const launch::MakeDevice& step) {
  const spec::Device& device = step.device;
  if (step.bind && device.type != 'p') {
    bind_host_node(context, device);
    return;
  }
  const int parent = context.parent_of(device.path);
  const std::string name(sys::base_name(device.path));
  if (::mknodat(parent, name.c_str(), node_type(device) | device.mode,
                makedev(device.major, device.minor)) == 0) {
    // A listed one: a setgid directory, or the caller's group, would leave it another owner.
    if ((step.must_match && !step.bind) || device.uid != 0 || device.gid != 0) {
      sys::check(::fchownat(parent, name.c_str(), device.uid, device.gid, AT_SYMLINK_NOFOLLOW),
                 "set the owner of {}", device.path);
    }
  } else if (errno == EPERM) {
    bind_host_node(context, device);
  } else if (errno != EEXIST) {
    sys::fail_with(errno, "make {}", device.path);
  } else if (const auto found = sys::try_stat(parent, name);
             step.must_match && (!found || !is_node_of(*found, device))) {
    sys::fail("{} exists and is not that device", device.path);
  }
}

void run(Context& context, const launch::BindDevices& step) {
  // The kernel binds only from a mount of our namespace. On top of "/" it hides nothing.
  sys::attach_mount(step.mount, sys::open_file(AT_FDCWD, "/", O_PATH).get());
  for (size_t index = 0; index < step.paths.size(); ++index) {
    sys::with_context(step.paths[index], [&] {
      bind_onto(sys::open_file(step.mount, std::to_string(index), O_PATH).get(),
                context.root().ensure_file(step.paths[index]).get());
    });
  }
  sys::check(::fchdir(step.mount), "enter the devices' filesystem");
  sys::check(::umount2(".", MNT_DETACH), "unmount the devices' filesystem");
  sys::check(::fchdir(context.root().fd()), "enter the root");
}

void run(Context& context, const launch::MakeSymlink& step) {
  const int parent = context.parent_of(step.path);
  const std::string name(sys::base_name(step.path));
  int made = ::symlinkat(step.target.c_str(), parent, name.c_str());
  if (made < 0 && errno == EEXIST && step.replace && ::unlinkat(parent, name.c_str(), 0) == 0) {
    made = ::symlinkat(step.target.c_str(), parent, name.c_str());
  }
  // EBUSY: the config mounted something there.
  if (made < 0 && errno != EEXIST && errno != EBUSY) {
    sys::fail_with(errno, "link {}", step.path);
  }
  if (made < 0 && step.must_match) {
    const auto found = sys::try_stat(parent, name);
    if (!found || !S_ISLNK(found->st_mode) || sys::read_link(parent, name) != step.target) {
      sys::fail("{} exists, and is not a link to {}", step.path, step.target);
    }
  }
}

}  // namespace runwax::init
