#include "borrowed_programs.hpp"

#include <elf.h>

#include <algorithm>
#include <array>

#include "runwax/sys/file.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::layout {
namespace {

// The copies take from the workload's disk, and may be in memory.
constexpr uint64_t kMostBytesOfPrograms = uint64_t{512} << 20;
constexpr uint64_t kShareOfDiskForPrograms = 4;

// A library needs no mode that lets it be executed.
bool may_be_program(std::string_view name, mode_t mode) {
  return (mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0 || name.ends_with(".so") ||
         name.ends_with(".node") || name.find(".so.") != std::string_view::npos;
}

bool is_elf(int directory, const std::string& name) {
  const sys::Fd file = views::try_open_regular(directory, name);
  std::array<char, SELFMAG> start{};
  return file && ::read(file.get(), start.data(), start.size()) == SELFMAG &&
         std::string_view(start.data(), start.size()) == ELFMAG;
}

}  // namespace

BorrowedPrograms::BorrowedPrograms(const plan::AcceptedPlan& plan)
    : process_label_(plan.config.mount_label.empty() ? "" : plan.process().selinux_label),
      room_(std::min(kMostBytesOfPrograms,
                     plan.limits["disk"].value_or(UINT64_MAX) / kShareOfDiskForPrograms)) {}

std::optional<std::string> BorrowedPrograms::copy_up(const Placement& borrowed, int lower) {
  if (process_label_.empty() || borrowed.kind != Placement::Kind::kBorrowed ||
      !borrowed.executable || sys::may_read_files_like(process_label_, lower)) {
    return std::nullopt;
  }
  left_out_ = 0;
  copy_beneath(borrowed.mount.get(), 0);
  if (left_out_ == 0) {
    return std::nullopt;
  }
  return fmt::format(
      "SELinux may keep {} of the programs and libraries in {} from loading, since they could not "
      "be copied; give that directory on the host a label that containers may read, as with "
      "`chcon -R -t container_file_t`",
      left_out_, sys::printable(borrowed.target));
}

void BorrowedPrograms::copy_beneath(int directory, size_t depth) {
  for (const std::string& name : sys::list_directory(directory)) {
    struct stat status{};
    if (::fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;  // the host has removed it
    }
    if (S_ISREG(status.st_mode)) {
      copy_if_program(directory, name, status);
    } else if (S_ISDIR(status.st_mode) && depth < views::kMaxDepth) {
      if (const sys::Fd child = views::try_open_beneath(directory, name, O_RDONLY | O_DIRECTORY)) {
        copy_beneath(child.get(), depth + 1);
      }
    }
  }
}

// An overlay copies a file that is opened for writing.
void BorrowedPrograms::copy_if_program(int directory, const std::string& name,
                                       const struct stat& status) {
  if (!may_be_program(name, status.st_mode) || !is_elf(directory, name)) {
    return;
  }
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size <= room_ && views::try_open_beneath(directory, name, O_WRONLY | O_NONBLOCK)) {
    room_ -= size;
  } else {
    ++left_out_;
  }
}

}  // namespace runwax::layout
