#include <poll.h>

#include <cstdlib>

#include "live_events.hpp"
#include "live_page.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"

namespace runwax::cli {
namespace {

// The supervisor is asked, and never tells, so a run that nobody watches does nothing for it.
constexpr std::chrono::milliseconds kTimeBetweenLooks{500};
constexpr size_t kRowsOfLastPage = 60;

bool has_full_screen() {
  const char* const kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): one thread
  return ::isatty(STDOUT_FILENO) == 1 && kind != nullptr && std::string_view(kind) != "dumb";
}

void watch_in_lines(Follower& follower, bool as_json) {
  EventPrinter printer(as_json);
  // A reader that has gone, as `grep -m 1` does, is noticed even if there is no news.
  for (pollfd output{STDOUT_FILENO, 0, 0}; output.revents == 0;
       ::poll(&output, 1, static_cast<int>(kTimeBetweenLooks.count()))) {
    const LiveView& view = follower.look();
    printer.print_news(view);
    if (view.has_ended()) {
      return;
    }
  }
}

void watch_on_screen(Follower& follower) {
  const LiveView& view = follower.look();
  if (!view.has_ended()) {
    FullScreen screen;
    for (auto next = sys::Clock::now() + kTimeBetweenLooks; !view.has_ended();) {
      screen.show(lay_out_page(view, FullScreen::size()));
      if (!screen.wait_until(next)) {
        return;
      }
      if (sys::Clock::now() >= next) {
        follower.look();
        next = sys::Clock::now() + kTimeBetweenLooks;
      }
    }
  }
  // The last page stays in the terminal's history, and ends with how the run did.
  const auto page = lay_out_page(view, {kRowsOfLastPage, FullScreen::size().columns});
  for (const ScreenLine& line : std::span(page).subspan(1)) {
    print(line.text + "\n");
  }
  print("\n" + page.front().text + "\n");
}

}  // namespace

int watch_verb(const Globals& globals, Arguments& arguments) {
  std::string name = "last";
  bool as_json = false;
  arguments.optional_operand("RUN", name, kRunOperandHelp);
  arguments.flag("--json", as_json, "print a line of JSON for each event");
  arguments.describe(
      "On a terminal it fills the screen, and q leaves. Piped, it prints a line for each event. It "
      "ends with the run, and says how that ended.");
  arguments.example("Follow this project's newest run", "runwax watch");
  arguments.parse();

  const site::Site site = open_settled_site(globals);
  Follower follower(site, name);
  if (!as_json && has_full_screen()) {
    watch_on_screen(follower);
  } else {
    watch_in_lines(follower, as_json);
  }
  return 0;
}

}  // namespace runwax::cli
