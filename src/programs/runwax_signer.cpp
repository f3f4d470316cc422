#include <gmp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "runwax/signer/server.hpp"
#include "runwax/sys/error.hpp"

// No key stays in memory between requests: whatever is freed is wiped, and so is the stack.
namespace {

void wipe_and_free(void* memory) {
  if (memory != nullptr) {
    ::explicit_bzero(memory, ::malloc_usable_size(memory));
  }
  std::free(memory);
}

[[gnu::noinline]] void wipe_stack() {
  std::array<char, size_t{32} << 10> stack;
  ::explicit_bzero(stack.data(), stack.size());
}

}  // namespace

void* operator new(size_t size) {
  void* memory = std::malloc(size);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  wipe_and_free(memory);
}

void operator delete(void* memory, size_t /*size*/) noexcept {
  wipe_and_free(memory);
}

int main() {
  using namespace runwax;
  try {
    sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
    ::setsid();  // away from the signals of the caller's terminal
    // Nettle computes in memory that it has from GMP.
    mp_set_memory_functions(nullptr, nullptr, [](void* memory, size_t) { wipe_and_free(memory); });
    while (signer::answer_request(STDIN_FILENO)) {
      wipe_stack();
    }
    ::_exit(0);
  } catch (const std::exception&) {
    return 1;  // the caller starts another
  }
}
