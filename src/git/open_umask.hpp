#pragma once

#include <sys/stat.h>

// For `create`, while it makes a view's repositories. Their files hold nothing but what the
// workload is to read, whatever the caller's umask.
namespace runwax::git {

class OpenUmask {
 public:
  OpenUmask() = default;
  OpenUmask(const OpenUmask&) = delete;
  OpenUmask& operator=(const OpenUmask&) = delete;
  ~OpenUmask() { ::umask(before_); }

 private:
  mode_t before_ = ::umask(022);
};

}  // namespace runwax::git
