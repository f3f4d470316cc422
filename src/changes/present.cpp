#include "present.hpp"

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::changes {

Present look_up(int tree, const std::string& path) {
  Present present{.handle = views::try_open_beneath(tree, path, O_PATH | O_NOFOLLOW)};
  if (present.handle) {
    present.status = sys::stat_fd(present.handle.get());
  } else if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) {
    return present;
  }
  if (S_ISLNK(present.status.st_mode)) {
    present.version = {Mode::kSymlink, Content::of_text(sys::read_link(present.handle.get(), ""))};
  } else if (S_ISREG(present.status.st_mode)) {
    present.handle = sys::try_open(AT_FDCWD, sys::fd_path(present.handle.get()), O_RDONLY);
    present.version = {
        mode_of(views::kind_of(present.status.st_mode)),
        Content::of_range(present.handle.get(), 0, static_cast<uint64_t>(present.status.st_size))};
  }
  if (const int code = errno; !present.handle) {
    sys::fail_with(code, "read {}", sys::printable(path));
  }
  return present;
}

}  // namespace runwax::changes
