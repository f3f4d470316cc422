#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <random>

#include "receipt_support.hpp"
#include "runwax/receipt/base64.hpp"
#include "runwax/receipt/upkeep.hpp"
#include "runwax/sys/process.hpp"

// Signing and appending.
namespace runwax::receipt {
namespace {

TEST_CASE("base64 has one spelling") {
  CHECK(to_base64("foob") == "Zm9vYg==");
  for (const std::string& bytes : Lines{"", "f", "fo", "foo", std::string(2, '\0')}) {
    CHECK(from_base64(to_base64(bytes)) == bytes);
  }
  for (const char* text : {"Zm9vYh==", "Zm9vYg", " Zm9v", "Zm9v\n", "====", "=", "Zm=v"}) {
    CHECK_FALSE(from_base64(text));
  }
}

TEST_CASE("an envelope may use either alphabet, but only one") {
  for (const char* text : {"+/8=", "+/8", "-_8=", "-_8"}) {
    CHECK(from_either_base64(text) == "\xfb\xff");
  }
  for (const char* text : {"+_8=", "-/8=", "-_9=", "-_8==", "Zg=", "Zm9vY", "Zm9v\n"}) {
    CHECK_FALSE(from_either_base64(text));
  }
}

TEST_CASE_FIXTURE(Host, "prune's lock is open for writing, as NFS demands, and a reader's is not") {
  for (const auto& [operation, access] : {std::pair{LOCK_EX, O_RDWR}, {LOCK_SH, O_RDONLY}}) {
    const sys::Fd lock = Segments(site.data).lock_beginning(operation);
    CHECK((::fcntl(lock.get(), F_GETFL) & O_ACCMODE) == access);
  }
}

TEST_CASE_FIXTURE(Host, "a key is imported as people save it, and never overwritten") {
  std::string saved = "\xef\xbb\xbf";
  for (const char letter : read("config/signing.key")) {
    saved += letter == '\n' ? "\r\n" : std::string(1, letter);
  }
  root.write("saved.pem", saved.substr(0, saved.size() - 2));
  const auto other = site::PrivateDirectory::ensure(root / "other");
  CHECK(ensure_key(other, root / "saved.pem").key == first_key);
  CHECK_FALSE(ensure_key(other).made_signing_key);

  root.write("foreign.pem", SigningKey::generate().pem());
  CHECK_FAILS(ensure_key(other, root / "foreign.pem"), "already has another signing key");
  CHECK_FAILS(ensure_key(other, root / "config/signing.pub"), "holds \"PUBLIC KEY\"");
  CHECK(load_public_key(other) == first_key);
}

TEST_CASE_FIXTURE(Host, "signing is refused without the right key") {
  check_signing(site);
  root.write("config/signing.pub", SigningKey::generate().public_key().pem());
  CHECK_FAILS(check_signing(site), "is not the public half");
  root.write("config/signing.key", "");
  CHECK_FAILS(check_signing(site), "refused [key-invalid]");
  sys::remove_tree(site.config.fd(), kSigningKeyFile);
  CHECK_FAILS(check_signing(site), "refused [not-set-up]");
}

TEST_CASE_FIXTURE(Host, "a run's receipts come in one order") {
  const Run run = new_run();
  const Refusal refusal("code", "/host/path", "remedy", "public");
  CHECK_FAILS(append(site, run, Start{}), "not open");
  OpenRun open(site.data, run.id);
  CHECK(stage_of(site.data, run.id) == Stage::kOpened);
  CHECK_FAILS(append(site, run, Exec{}), "has not started");
  CHECK_FAILS(append(site, run, Exit{}), "has not started");
  const json::Keyed<Control> twice{{"views", {}}, {"views", {}}};
  CHECK_FAILS(append(site, run, Start{.process = {{.controls = twice}}}), "duplicate key");
  append(site, run, Start{});
  CHECK(stage_of(site.data, run.id) == Stage::kStarted);
  CHECK_FAILS(append(site, run, Start{}), "already started");
  CHECK_FAILS(append_refusal(site, run, refusal, {}), "already started");
  append(site, run, Exec{});
  append(site, run, Exit{});
  CHECK_FAILS(append(site, run, Exec{}), "has ended");
  CHECK(stage_of(site.data, run.id) == Stage::kEnded);
  open.close(site.data);
  CHECK(stage_of(site.data, run.id) == Stage::kClosed);
  CHECK(events_of(run) == "start exec exit");

  const Run refused = new_run();
  const OpenRun never_started(site.data, refused.id);
  append_refusal(site, refused, refusal, digest::of_bytes("config"));
  CHECK_FAILS(append(site, refused, Start{}), "has ended");
  CHECK(receipts().back().read<Refused>().reason.message == "public");
  CHECK(receipts().back().subjects().at(0).name == "config");
}

TEST_CASE_FIXTURE(Host, "text that is not UTF-8 does not spoil the journal") {
  whole_run(new_run("box", "caf\xe9\x1b[2J \xc3\xa9"));
  CHECK(verify().count == 2);
  CHECK(receipts()[0].read<AnyRun>().plan->label == "caf\xe9\x1b[2J \xc3\xa9");
  CHECK(receipts()[0].statement.value()["predicate"]["plan"]["label"].text() ==
        "caf\\xe9\\x1b[2J \xc3\xa9");
}

TEST_CASE_FIXTURE(Host, "a run whose supervisor is gone is lost once") {
  const Run living = new_run();
  const Run abandoned = new_run();
  const Run unstarted = new_run();
  const Run finished = new_run();
  const OpenRun held(site.data, living.id);
  append(site, living, Start{});
  {
    const OpenRun first(site.data, abandoned.id);
    const OpenRun second(site.data, unstarted.id);
    const OpenRun third(site.data, finished.id);
    append(site, abandoned, Start{});
    append(site, finished, Start{});
    append(site, finished, Exit{});
  }
  CHECK_FAILS(append(site, unstarted, Start{}), "supervisor is gone");
  SUBCASE("as it was left") {}
  SUBCASE("with its note lost in a crash") {
    root.write("data/open-runs/" + abandoned.id, "");
  }
  SUBCASE("once the key is back") {
    const std::string key = read("config/signing.key");
    root.write("config/signing.key", "");
    CHECK(sign_lost(site).empty());
    root.write("config/signing.key", key);
  }
  CHECK(sign_lost(site) == Lines{abandoned.id});
  CHECK(sign_lost(site).empty());
  CHECK(events_of(abandoned) == "start lost");
  CHECK(events_of(finished) == "start exit");
  CHECK(events_of(living) == "start");
  CHECK(stage_of(site.data, unstarted.id) == Stage::kClosed);
  CHECK(verify().count == 5);
}

TEST_CASE_FIXTURE(Host, "many processes append at once") {
  std::vector<pid_t> children;
  for (int child = 0; child < 8; ++child) {
    children.push_back(sys::fork_child([&] {
      for (int round = 0; round < 5; ++round) {
        whole_run(new_run(), round == 2 ? bulky_names() : Names());
        sign_lost(site);
      }
      return 0;
    }));
  }
  for (const pid_t child : children) {
    CHECK(sys::wait_for_child(child).success());
  }
  CHECK(verify().count == 80);
  CHECK(segments().list().size() > 1);
  for (const Receipt& receipt : receipts()) {
    CHECK(receipt.run_previous.has_value() == (receipt.event == Event::kExit));
  }
}

TEST_CASE_FIXTURE(Host, "an appender may be killed at any moment") {
  const Run run = new_run();
  const OpenRun open(site.data, run.id);
  append(site, run, Start{});
  std::minstd_rand random(1);
  for (int round = 0; round < 60; ++round) {
    const pid_t child = sys::fork_child([&]() -> int {
      while (true) {
        append(site, run, Exec{});
        if (round % 2 == 0) {
          rotate_key(site);
        }
      }
    });
    ::usleep(random() % 30000);
    ::kill(child, SIGKILL);
    CHECK(sys::wait_for_child(child).signal() == SIGKILL);
    append(site, run, Exec{});
  }
  append(site, run, Exit{});
  CHECK(events_of(run).ends_with("exec exit"));
  CHECK(verify().count >= 62);
}

TEST_CASE_FIXTURE(Host, "only a torn last line is set aside") {
  whole_run();
  const std::string whole = read(kFirstSegment);
  SUBCASE("a torn line") {
    root.write(kFirstSegment, whole + whole.substr(0, 90));
    CHECK(verify().count == 2);
    whole_run();
    CHECK(verify().count == 4);
    CHECK(sys::read_file(AT_FDCWD, segments().list_set_aside().at(0)) == whole.substr(0, 90));
  }
  SUBCASE("a torn first line of a segment") {
    root.write("data/journal/0000000000000003.jsonl", whole.substr(0, 90));
    whole_run();
    CHECK(verify().count == 4);
    CHECK(segments().list_set_aside().size() == 1);
  }
  SUBCASE("a receipt that lacks only its newline stays") {
    root.write(kFirstSegment, whole.substr(0, whole.size() - 1));
    whole_run();
    CHECK(verify().count == 4);
    CHECK(segments().list_set_aside().empty());
  }
  SUBCASE("damage in the middle is reported, and stays") {
    root.write(kFirstSegment, "?" + whole);
    CHECK(events_of(whole_run()) == "start exit");
    CHECK_FAILS(verify(), "0000000000000001.jsonl:1: the line is not a whole receipt");
    CHECK(read(kFirstSegment).starts_with("?" + whole));
  }
  SUBCASE("nothing is chained to a damaged last line") {
    root.write(kFirstSegment, whole + "damage\n");
    CHECK_FAILS(check_signing(site), "refused [journal-unusable]");
    CHECK_FAILS(verify(), "0000000000000001.jsonl:3");
    CHECK(read(kFirstSegment) == whole + "damage\n");
  }
}

TEST_CASE_FIXTURE(Host, "an append that does not fit leaves the journal as it was") {
  const Run run = new_run();
  const OpenRun open(site.data, run.id);
  append(site, run, Start{});
  const std::string before = read(kFirstSegment);
  const pid_t child = sys::fork_child([&] {
    const rlimit room{before.size() + 100, before.size() + 100};
    ::signal(SIGXFSZ, SIG_IGN);
    ::setrlimit(RLIMIT_FSIZE, &room);
    const std::string failure = failure_of([&] { append(site, run, Exit{}); });
    return failure.ends_with("file too large") ? 0 : 1;
  });
  CHECK(sys::wait_for_child(child).success());
  CHECK(read(kFirstSegment) == before);
  append(site, run, Exit{});
  CHECK(events_of(run) == "start exit");
}

TEST_CASE_FIXTURE(Host, "segments make one chain") {
  for (int round = 0; round < 4; ++round) {
    whole_run(new_run(), bulky_names());
  }
  REQUIRE(segments().list() == std::vector<uint64_t>{1, 4, 7});
  SUBCASE("whatever the hint says") {
    for (const char* hint : {"0000000000000001.jsonl", "0000000000000099.jsonl", ""}) {
      root.write("data/journal/last-segment", hint);
      const Run run = whole_run();
      CHECK(receipts_of("last").front().run == run.id);
    }
    CHECK(verify().count == 14);
  }
  SUBCASE("unless the first is gone") {
    sys::remove_tree(AT_FDCWD, segments().path(1));
    CHECK_FAILS(verify(), "the receipts before 4 are missing");
  }
  SUBCASE("unless one in the middle is gone") {
    sys::remove_tree(AT_FDCWD, segments().path(4));
    CHECK_FAILS(verify(), "receipt 7 follows receipt 3");
  }
  SUBCASE("unless an acknowledged end is gone") {
    acknowledge(site.data, receipts().back().anchor);
    sys::remove_tree(AT_FDCWD, segments().path(7));
    CHECK_FAILS(verify(), "cut short");
  }
}

}  // namespace
}  // namespace runwax::receipt
