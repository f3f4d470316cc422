#include <cstdlib>

#include "runwax/cli/dispatch.hpp"

int main(int argc, char** argv) {
  using namespace runwax;
  // Nothing is buffered, and to tidy memory up would only delay the engine.
  std::_Exit(cli::dispatch({argv, static_cast<size_t>(argc)}, cli::runtime_verbs(), nullptr));
}
