#pragma once

#include <string_view>

// Loading and starting libgit2 takes 15 ms, so it is not linked: only a run that needs it pays. For
// `runwax-plan`.
namespace runwax::views {

// Loads the library without starting it, to fail early if it is missing.
void require_libgit2();
void* libgit2_symbol(const char* name);
// Fails with libgit2's own message if `result` is negative.
void check_libgit2(int result, std::string_view action);

}  // namespace runwax::views

// The function of that name, as <git2.h> declares it. Only a macro can spell a name.
// NOLINTNEXTLINE(cppcoreguidelines-macro-usage)
#define RUNWAX_LIBGIT2(name) \
  (reinterpret_cast<decltype(&(name))>(::runwax::views::libgit2_symbol(#name)))
