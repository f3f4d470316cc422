#include "own_image.hpp"

#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "runwax/state/process.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::runtime {
namespace {

using Segment = ElfW(Phdr);

// Such code for arm64 would lose PROT_BTI if it were mapped anew.
#ifdef __ARM_FEATURE_BTI_DEFAULT
constexpr bool kMarksBranchTargets = true;
#else
constexpr bool kMarksBranchTargets = false;
#endif

struct Image {
  uintptr_t base = 0;
  std::span<const Segment> segments;
};

Image own_image() {
  Image image;
  // The program itself comes first.
  ::dl_iterate_phdr(
      [](dl_phdr_info* loaded, size_t, void* found) {
        *static_cast<Image*>(found) = {loaded->dlpi_addr, {loaded->dlpi_phdr, loaded->dlpi_phnum}};
        return 1;
      },
      &image);
  return image;
}

uintptr_t page_start(uintptr_t address) {
  return address - (address % static_cast<uintptr_t>(::getpagesize()));
}

std::span<char> pages_between(uintptr_t first, uintptr_t end) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF gives addresses as numbers
  return {reinterpret_cast<char*>(page_start(first)), page_start(end) - page_start(first)};
}

// Variables have been written, so their pages become a copy that belongs to no file.
bool try_replace_by_copy(std::span<char> pages) {
  void* const copy = ::mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  return copy != MAP_FAILED &&
         ::mremap(std::memcpy(copy, pages.data(), pages.size()), pages.size(), pages.size(),
                  MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) != MAP_FAILED;
}

bool try_map_anew(const Image& image, const Segment& segment, int program) {
  const uintptr_t first = image.base + segment.p_vaddr;
  if (segment.p_type == PT_GNU_RELRO) {
    const std::span<char> pages = pages_between(first, first + segment.p_memsz);
    return ::mprotect(pages.data(), pages.size(), PROT_READ) == 0;
  }
  if (segment.p_type != PT_LOAD || segment.p_filesz == 0) {
    return true;
  }
  const std::span<char> pages =
      pages_between(first, first + segment.p_filesz + ::getpagesize() - 1);
  if ((segment.p_flags & PF_W) != 0) {
    return try_replace_by_copy(pages);
  }
  // Aside first: a refusal in place could leave a hole where the code was.
  void* const same =
      ::mmap(nullptr, pages.size(), PROT_READ | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0),
             MAP_PRIVATE, program, static_cast<off_t>(page_start(segment.p_offset)));
  return same != MAP_FAILED && ::mremap(same, pages.size(), pages.size(),
                                        MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) != MAP_FAILED;
}

// The call that needs no CAP_SYS_RESOURCE also sets these addresses, so it is given the present
// ones.
bool try_name_as_exe(int program) {
  const std::vector<std::string> fields = state::read_stat_fields("self");
  const auto field = [&](size_t number) {
    return number < fields.size() ? sys::parse_number<uint64_t>(fields[number]).value_or(0) : 0;
  };
  const prctl_mm_map layout{.start_code = field(26),
                            .end_code = field(27),
                            .start_data = field(45),
                            .end_data = field(46),
                            .start_brk = field(47),
                            .brk = reinterpret_cast<uintptr_t>(::sbrk(0)),
                            .start_stack = field(28),
                            .arg_start = field(48),
                            .arg_end = field(49),
                            .env_start = field(50),
                            .env_end = field(51),
                            .exe_fd = static_cast<uint32_t>(program)};
  return ::prctl(PR_SET_MM, PR_SET_MM_MAP, &layout, sizeof layout, 0) == 0;
}

}  // namespace

// The kernel changes `exe` only once no page of the old one is mapped. ELF lists the segments that
// are loaded before the part of them that is protected.
bool try_run_from(int program) {
  if (kMarksBranchTargets) {
    return false;
  }
  const Image image = own_image();
  return std::ranges::all_of(
             image.segments,
             [&](const Segment& segment) { return try_map_anew(image, segment, program); }) &&
         try_name_as_exe(program);
}

}  // namespace runwax::runtime
