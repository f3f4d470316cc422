#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/git/source.hpp"
#include "runwax/json/value.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {

int digest_verb(const Globals& globals, Arguments& arguments) {
  std::string path;
  git::SourceRules rules;
  bool skip_ignored = false;
  bool with_ignored = false;
  bool image = false;
  std::vector<std::string> mount_targets;
  bool as_json = false;
  arguments.operand("PATH", path, "a file or a directory");
  arguments.option("--hide PATTERN", rules.copy.hide,
                   "leave out what matches this gitignore pattern");
  arguments.flag("--skip-ignored", skip_ignored,
                 "leave out what git ignores, which is the default");
  arguments.flag("--no-skip-ignored", with_ignored,
                 "count it, as a path with \"skip_ignored\": false does");
  arguments.option("--borrow PATTERN", rules.borrow,
                   "leave out the directories that a path with this pattern borrows");
  arguments.flag("--image", image, "measure a rootfs, as a template's `images` does");
  arguments.option("--mount-target TARGET", mount_targets,
                   "with --image: a path at which an empty file is only a mount point");
  arguments.flag("--json", as_json, "print JSON, with the size");
  arguments.describe("A tree's digest is the one that a receipt gives for a copy of it.");
  arguments.example("A checkout as a grant with these rules sees it",
                    "runwax digest . --hide .env");
  arguments.parse();
  if (image ? !rules.copy.hide.empty() || !rules.borrow.empty() || skip_ignored || with_ignored
            : !mount_targets.empty()) {
    throw UsageError(image ? "--hide, --borrow and --skip-ignored do not go with --image"
                           : "--mount-target needs --image");
  }
  if (skip_ignored && with_ignored) {
    throw UsageError("--skip-ignored and --no-skip-ignored contradict each other");
  }

  rules.copy.label = sys::printable(path);
  rules.skip_ignored = !with_ignored;
  rules.private_directories = private_directories(globals);
  const sys::Fd source = sys::open_file(AT_FDCWD, path, O_PATH | (image ? O_DIRECTORY : 0));
  json::Value report;
  if (image) {
    report = json::object({{"digest", views::measure_image(source.get(), mount_targets).text()}});
  } else {
    const views::Measurement measured = git::measure_source(source.get(), rules);
    report = json::object({{"digest", measured.digest.text()},
                           {"bytes", measured.bytes},
                           {"entries", measured.entries}});
  }
  print(as_json ? json::pretty(report) : report["digest"].text() + "\n");
  return 0;
}

}  // namespace runwax::cli
