#include "runwax/cli/operator_verbs.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/views/library.hpp"

namespace runwax::cli {

int library_remove_verb(const Globals& globals, Arguments& arguments) {
  std::string text;
  bool as_json = false;
  arguments.operand("DIGEST", text, "sha256:HEX, as `runwax library list` shows it");
  arguments.flag("--json", as_json, "print JSON");
  arguments.example("Store a tree, and remove it again",
                    "digest=$(runwax library add ~/src/shop)\n"
                    "runwax library remove \"$digest\"");
  arguments.parse();
  const digest::Digest digest = parse_argument("", [&] { return policy::parse_digest(text); });
  views::remove_from_library(site::Site::open(globals.config_dir(), globals.state_root).data,
                             digest);
  print(as_json ? json::pretty(json::object({{"removed", digest.text()}}))
                : fmt::format("removed {}\n", digest.text()));
  return 0;
}

}  // namespace runwax::cli
