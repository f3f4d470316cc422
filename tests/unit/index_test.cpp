#include <random>

#include "receipt_support.hpp"
#include "runwax/receipt/listing.hpp"
#include "runwax/receipt/unrecorded.hpp"
#include "runwax/receipt/upkeep.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

// A host on which seeded things happen: runs, upkeep, and damage to the index.
class BusyHost : public Host {
 public:
  explicit BusyHost(unsigned seed) : chance_(seed) {
    sys::make_directories(root / "work/one/inner", 0700);
    sys::make_directories(root / "work/two", 0700);
    root.write("work/file", "");
  }

  void step() {
    const size_t draw = pick(20);
    if (draw < 7) {
      start_run();
    } else if (draw < 13) {
      end_run();
    } else if (draw < 15) {
      refuse();
    } else if (draw < 17) {
      prune();
    } else if (draw < 19) {
      record_late();
    } else {
      rotate_key(site);
    }
    if (pick(3) == 0) {
      damage_index();
    }
  }

  // Some are ambiguous, and some match nothing.
  Lines draw_names() {
    const Run run = runs_.empty() ? new_run() : runs_[pick(runs_.size())];
    return {"last",
            run.id,
            run.id.substr(0, pick(3)),
            run.id.substr(0, 30),
            run.container,
            run.container.substr(0, run.container.size() - 1),
            run.plan.label.value_or("unknown")};
  }

  std::string draw_place() {
    constexpr std::array kPlaces{"work", "work/one", "work/one/inner", "work/two", "work/file"};
    return root / kPlaces.at(pick(kPlaces.size()));
  }

  RunQuery draw_query() {
    RunQuery query{.limit = 1 + pick(4)};
    if (pick(3) > 0) {
      query.project = Project{draw_place(), pick(2) == 0};
    }
    if (pick(3) == 0 && !times_.empty()) {
      query.since = times_[pick(times_.size())];
    }
    if (pick(4) == 0) {
      query.is_wanted = [](const RunSummary& run) { return run.label.empty(); };
    }
    return query;
  }

 private:
  size_t pick(size_t count) { return chance_() % count; }

  Run draw_run() {
    constexpr std::array kStems{"box", "a", "a-container-whose-name-is-longer-than-a-key-"};
    const std::string name = fmt::format("{}{}", kStems.at(pick(kStems.size())), pick(15));
    Run run =
        new_run(name, pick(2) == 0 ? std::optional(fmt::format("box{}", pick(25))) : std::nullopt);
    run.id = fmt::format("{:08x}{:024x}", chance_(), runs_.size());
    times_.push_back(std::chrono::system_clock::now());
    return runs_.emplace_back(run);
  }

  void record(const std::string& run_id) {
    Record record;
    for (size_t count = pick(3); count > 0; --count) {
      record.projects.push_back(draw_place());
    }
    Records(site.data).add(run_id, record);
  }

  void record_late() {
    for (const std::string& run_id : std::exchange(unrecorded_, {})) {
      record(run_id);
    }
  }

  // A segment would otherwise take a megabyte.
  void perhaps_begin_segment() {
    if (const uint64_t last = Writer(site.data).sequence(); last > 0 && pick(4) == 0) {
      const std::string name = fmt::format("{:016}.jsonl", last + 1);
      std::ignore = segments().directory().open_file(name, O_WRONLY | O_CREAT);
    }
  }

  void start_run() {
    const Run run = draw_run();
    open_.emplace_back(run, std::make_unique<OpenRun>(site.data, run.id));
    if (pick(4) == 0) {
      unrecorded_.push_back(run.id);
    } else {
      record(run.id);
    }
    append(site, signer_, run, Start{});
    perhaps_begin_segment();
  }

  void end_run() {
    if (open_.empty()) {
      return;
    }
    const auto one = open_.begin() + static_cast<ptrdiff_t>(pick(open_.size()));
    if (pick(3) == 0) {
      append(site, signer_, one->first, Exec{});
      append_exec_refusal(site, one->first, refusal_, {});
    }
    if (pick(5) > 0) {
      append(site, signer_, one->first, Exit{});
    }
    open_.erase(one);
    sign_lost(site);
    perhaps_begin_segment();
  }

  void refuse() {
    unrecorded_.push_back(append_lone_refusal(site, draw_run().container, refusal_, {}, {}, {}));
  }

  void prune() {
    if (const std::vector<Receipt> all = receipts(); !all.empty()) {
      acknowledge(site.data, all[pick(all.size() / 2 + 1)].anchor);
      prune_receipts(site, {});
      prune_records(site.data, {});
    }
  }

  void damage_index() {
    const std::string path =
        root / (pick(2) == 0 ? "data/index/closed-segments" : "data/index/last-segment");
    std::string bytes = sys::try_read_file(AT_FDCWD, path).value_or("");
    if (bytes.empty()) {
      return;
    }
    const size_t at = pick(bytes.size());
    const std::string sound = earlier_.emplace_back(bytes);
    const std::string other = earlier_[pick(earlier_.size())];
    const std::array<std::string, 5> damaged{
        sound.substr(0, at), bytes.replace(at, 1, 1, static_cast<char>(bytes[at] ^ 1)),
        sound.substr(0, at) + std::string(sound.size() - at, '\0'), other,
        sound.substr(0, at) + other.substr(std::min(at, other.size()))};
    if (const size_t kind = pick(damaged.size() + 1); kind < damaged.size()) {
      sys::replace_file(AT_FDCWD, path, damaged.at(kind), 0600);
    } else {
      sys::remove_tree(site.data.fd(), "index");
    }
  }

  std::mt19937 chance_;
  Signer signer_;
  Refusal refusal_{code::kKeyInvalid, "refused", "ask again", "refused"};
  std::vector<Run> runs_;
  std::vector<sys::Time> times_;
  std::vector<std::pair<Run, std::unique_ptr<OpenRun>>> open_;
  Lines unrecorded_;
  Lines earlier_;  // files of the index
};

std::string tell_run(const Snapshot& journal, const std::string& name) {
  std::string told;
  const std::string failure = failure_of([&] {
    const FoundRun run = find_run(journal, name);
    told = fmt::format("{} from {}:", run.id, run.first_sequence);
    for (const Receipt& receipt : read_run(journal, run)) {
      told += fmt::format(" {} at {}", receipt.anchor.sequence, receipt.place);
    }
  });
  return told + failure;
}

std::string tell_project(const Snapshot& journal, const std::string& directory) {
  const auto found = find_project(journal, directory);
  return found ? found->project.directory + " " + found->last.id : "none";
}

std::string tell_page(const Snapshot& journal, const RunQuery& query) {
  const RunPage page = list_started_runs(journal, query);
  std::string told = fmt::format("whole: {}, older: {}", page.whole, page.older);
  for (const RunSummary& run : page.runs) {
    told += "\n" + json::dump(run.to_json());
  }
  return told;
}

TEST_CASE("index: it answers as the whole journal does, through its own damage and prunes") {
  for (const unsigned seed : {1U, 2U, 3U}) {
    BusyHost host(seed);
    for (int step = 0; step < 50; ++step) {
      CAPTURE(seed);
      CAPTURE(step);
      host.step();
      const Snapshot indexed(host.site);
      const Snapshot scanned(host.site);
      scanned.index().is_unusable = true;
      const RunQuery query = host.draw_query();
      REQUIRE(tell_page(indexed, query) == tell_page(scanned, query));
      const std::string place = host.draw_place();
      REQUIRE(tell_project(indexed, place) == tell_project(scanned, place));
      for (const std::string& name : host.draw_names()) {
        REQUIRE(tell_run(indexed, name) == tell_run(scanned, name));
      }
      REQUIRE_FALSE(indexed.index().is_unusable);
    }
  }
}

TEST_CASE("index: a journal that is changed after it was indexed is not whole") {
  Host host;
  for (int count = 0; count < 3; ++count) {
    host.whole_run(new_run(), bulky_names());
  }
  host.whole_run();
  const auto is_whole = [&] { return list_started_runs(Snapshot(host.site), {.limit = 1}).whole; };
  const std::vector<uint64_t> segments = host.segments().list();
  REQUIRE(segments.size() > 1);
  for (const uint64_t segment : {segments.front(), segments.back()}) {
    CHECK(is_whole());
    const std::string path = host.segments().path(segment);
    const std::string text = sys::read_file(AT_FDCWD, path);
    std::string changed = text;
    changed[1000] = changed[1000] == 'A' ? 'B' : 'A';
    sys::write_control(AT_FDCWD, path, changed);
    CHECK_FALSE(is_whole());
    sys::write_control(AT_FDCWD, path, text);
  }
  CHECK(is_whole());
}

TEST_CASE("index: it is stored once, and is no loss where it cannot be") {
  Host host;
  const Run run = host.whole_run();
  host.root.write("data/index", "");
  CHECK(host.events_of(run) == "start exit");
  sys::remove_tree(host.site.data.fd(), "index");
  CHECK(host.events_of(run) == "start exit");
  const Lines stored{host.read("data/index/closed-segments"), host.read("data/index/last-segment")};
  CHECK(host.events_of(run) == "start exit");
  CHECK(stored ==
        Lines{host.read("data/index/closed-segments"), host.read("data/index/last-segment")});
}

TEST_CASE("index: a run without a record is offered until it is done with") {
  Host host;
  const auto offered = [&](bool is_done) {
    Lines runs;
    for_each_unrecorded(host.site.data, [&](const std::string& run_id) {
      runs.push_back(run_id);
      return is_done;
    });
    return runs;
  };
  for (int round = 0; round < 2; ++round) {
    const Run run = host.whole_run();
    std::ignore = host.site.data.subdirectory("changes").subdirectory(run.id);
    CHECK(offered(false) == Lines{run.id});
    CHECK(offered(true) == Lines{run.id});
    CHECK(offered(true).empty());
  }
  sys::remove_tree(host.site.data.fd(), "index");
  CHECK(offered(true).size() == 2);
}

}  // namespace
}  // namespace runwax::receipt
