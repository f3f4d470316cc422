#include <map>

#include "receipt_support.hpp"
#include "runwax/receipt/report.hpp"
#include "runwax/receipt/upkeep.hpp"

// Reading receipts back, also after a prune or a rotation.
namespace runwax::receipt {
namespace {

TEST_CASE_FIXTURE(Host, "any change to an export fails") {
  const Run outer = new_run();
  const OpenRun open(site.data, outer.id);
  append(site, outer, Start{});
  whole_run();
  append(site, outer, Exec{});
  append(site, outer, Exit{});

  for (const Lines& good : {lines_of(receipts()), lines_of(receipts_of(outer.id))}) {
    const Verification verdict = verify_lines(good, first_key);
    CHECK(verdict.gapless == verdict.run.empty());
    CHECK_FAILS(verify_lines(good, SigningKey::generate().public_key()), "signed by the key");
    CHECK_FAILS(verify_lines({good.begin(), good.end() - 1}, first_key, {*verdict.last}),
                "cut short");
    for (size_t index = 0; index + 1 < good.size(); ++index) {
      const auto at = static_cast<ptrdiff_t>(index);
      Lines dropped = good;
      Lines swapped = good;
      Lines repeated = good;
      dropped.erase(dropped.begin() + at);
      std::swap(swapped[index], swapped[index + 1]);
      repeated.insert(repeated.begin() + at, good[index]);
      CHECK_THROWS(verify_lines(dropped, first_key));
      CHECK_THROWS(verify_lines(swapped, first_key));
      CHECK_THROWS(verify_lines(repeated, first_key));
    }
  }
  const Receipt start = receipts().front();
  for (size_t index = 0; index < start.envelope.payload.size(); ++index) {
    Envelope changed = start.envelope;
    changed.payload[index] ^= 1;
    CHECK_THROWS(verify_lines({changed.line()}, first_key));
  }
}

TEST_CASE_FIXTURE(Host, "a page needs the anchor that it follows") {
  whole_run();
  whole_run();
  const std::vector<Receipt> all = receipts();
  const Lines page = lines_of({all.begin() + 1, all.end()});
  CHECK(verify_lines(page, first_key, {all[0].anchor}).last == all[3].anchor);
  CHECK_FAILS(verify_lines(page, first_key), "before 2 are missing");
  CHECK_FAILS(verify_lines(page, first_key, {all[3].anchor}), "before 2 are missing");
  CHECK_FAILS(verify_lines(page, first_key, {{1, all[1].anchor.digest}}), "is not the anchor's");
}

TEST_CASE_FIXTURE(Host, "a page has no gap, even if what is left is one run") {
  whole_run();
  const Anchor since = receipts().back().anchor;
  const Run run = new_run();
  const OpenRun open(site.data, run.id);
  append(site, run, Start{});
  whole_run();
  append(site, run, Exit{});
  const Lines own = lines_of(receipts_of(run.id));
  CHECK(verify_lines(own, first_key).run == run.id);
  CHECK_FAILS(verify_lines(own, first_key, {since}), "receipt 6 follows receipt 3");
}

TEST_CASE_FIXTURE(Host, "prune drops what is acknowledged and no open run needs") {
  whole_run(new_run(), bulky_names());
  whole_run(new_run(), bulky_names());
  const Run run = new_run();
  std::optional<OpenRun> open(std::in_place, site.data, run.id);
  append(site, run, Start{});
  whole_run();
  const std::vector<Receipt> all = receipts();
  CHECK(prune_receipts(site, {}).count == 0);
  CHECK_FAILS(acknowledge(site.data, {2, all[0].anchor.digest}), "is not the anchor's");

  acknowledge(site.data, all[0].anchor);
  CHECK(prune_receipts(site, {.dry_run = true}).count == 1);
  CHECK(prune_receipts(site, {.before = std::chrono::system_clock::time_point()}).count == 0);
  CHECK(verify().first_sequence == 1);
  CHECK(prune_receipts(site, {}).through == all[0].anchor);
  CHECK(verify().first_sequence == 2);

  acknowledge(site.data, all.back().anchor);
  CHECK(acknowledge(site.data, all[2].anchor) == all.back().anchor);
  CHECK(prune_receipts(site, {}).through == all[3].anchor);
  CHECK(segments().list() == std::vector<uint64_t>{4});
  const Lines kept = lines_of(receipts());
  CHECK(verify_lines(kept, first_key).first_sequence == 5);
  CHECK_FAILS(verify_lines({kept.begin() + 1, kept.end()}, first_key), "before 6 are missing");

  open.reset();
  sign_lost(site);
  CHECK(events_of(run) == "start lost");
  acknowledge(site.data, receipts().back().anchor);
  prune_receipts(site, {});
  CHECK(verify().count == 1);
  CHECK(events_of(whole_run()) == "start exit");
}

TEST_CASE_FIXTURE(Host, "prune does not hide damage") {
  whole_run();
  whole_run();
  const Lines all = lines_of(receipts());
  acknowledge(site.data, receipts().back().anchor);
  root.write(kFirstSegment, fmt::format("{}\n{}\n{}\n", all[0], all[2], all[3]));
  CHECK_FAILS(prune_receipts(site, {}), "receipt 3 follows receipt 1");
  CHECK(receipts().size() == 3);
}

TEST_CASE_FIXTURE(Host, "receipts verify across a rotation, with either key") {
  const Run old = whole_run();
  const Run spanning = new_run();
  const OpenRun open(site.data, spanning.id);
  append(site, spanning, Start{});
  const PublicKey second_key = rotate_key(site).new_key;
  append(site, spanning, Exit{});
  const PublicKey third_key = rotate_key(site).new_key;
  CHECK(load_public_key(site.config) == third_key);
  for (const PublicKey& key : {first_key, second_key, third_key}) {
    CHECK(verify_lines(lines_of(receipts()), key).count == 6);
  }
  CHECK(events_of(old) == "start exit");
  for (const Run& run : {old, spanning}) {
    std::vector<Receipt> own = receipts_of(run.id);
    CHECK_FAILS(verify_lines(lines_of(own), third_key), "signed by the key");
    countersign(site, Snapshot(site.data), own);
    CHECK(verify_lines(lines_of(own), third_key).run == run.id);
    CHECK(verify_lines(lines_of(own), own.back().key).run == run.id);
  }
}

TEST_CASE_FIXTURE(Host, "a retired key signs nothing more") {
  whole_run();
  const std::string old_pem = read("config/signing.key");
  const SigningKey old_key =
      SigningKey::read("key", site.config.open_file(kSigningKeyFile, O_RDONLY).get());
  const PublicKey new_key = rotate_key(site).new_key;
  const json::Value fields = json::object({{"run", new_run_id()}});
  const auto forge_in = [&](const Host& host, const std::string& earlier_lines) {
    Envelope forged =
        Writer(host.site.data).draft(first_key, Event::kStart, {{"plan", {}}}, fields);
    forged.signatures.push_back(old_key.sign(forged.signed_message()));
    host.root.write(kFirstSegment, earlier_lines + forged.line() + "\n");
  };
  SUBCASE("when it is put back") {
    root.write("config/signing.key", old_pem);
    root.write("config/signing.pub", first_key.pem());
    CHECK_FAILS(whole_run(), "is not the journal's present key");
  }
  SUBCASE("at the end of the journal") {
    forge_in(*this, read(kFirstSegment));
    for (const PublicKey& key : {first_key, new_key}) {
      CHECK_FAILS(verify_lines(lines_of(receipts()), key), "retired or foreign key");
    }
  }
  SUBCASE("dated back") {
    const Host other;
    forge_in(other, "");
    std::vector<Receipt> forged = other.receipts();
    CHECK_FAILS(verify_run(Snapshot(site.data), forged, new_key), "signed by the key");
    CHECK_FAILS(countersign(site, Snapshot(site.data), forged), "signed by the key");
  }
}

TEST_CASE_FIXTURE(Host, "a rotation that was cut short takes effect with its receipt") {
  whole_run();
  const std::string old_pem = read("config/signing.key");
  PublicKey expected = first_key;
  SUBCASE("before the receipt") {
    Signer().stage_key(site.config, lock_key_files(site.config).get());
  }
  SUBCASE("after the receipt") {
    expected = rotate_key(site).new_key;
    root.write("config/signing.key.next", read("config/signing.key"));
    root.write("config/signing.key", old_pem);
    root.write("config/signing.pub", first_key.pem());
  }
  verify();
  whole_run();
  CHECK(receipts().back().key == expected);
  CHECK(load_public_key(site.config) == expected);
  verify();
}

TEST_CASE_FIXTURE(Host, "a name must match one run") {
  CHECK_FAILS(std::ignore = receipts_of("last"), "no run");
  const Run first = whole_run(new_run("web", "job-1"));
  const Run second = whole_run(new_run("web-2", "nightly"));
  const Run third = whole_run(new_run("zoo", "nightly"));
  rotate_key(site);
  const std::map<std::string, std::string> names{{"last", third.id},
                                                 {"web", first.id},
                                                 {"web-", second.id},
                                                 {second.id, second.id},
                                                 {"job-1", first.id},
                                                 {"z", third.id},
                                                 {first.id.substr(0, 12), first.id}};
  for (const auto& [name, id] : names) {
    CHECK(receipts_of(name).front().run == id);
  }
  CHECK_FAILS(std::ignore = receipts_of("we"), "several runs");
  CHECK_FAILS(std::ignore = receipts_of("nightly"), "several runs");
  CHECK_FAILS(std::ignore = receipts_of("job"), "no run matches");
  CHECK_FAILS(std::ignore = receipts_of(""), "no run matches");
}

TEST_CASE_FIXTURE(Host, "a report shows the largest limit") {
  Run run = new_run();
  run.plan.permissions.limits["disk"] = uint64_t{1} << 50;
  const auto own = receipts_of(whole_run(run).id);
  CHECK(describe_run({}, own).find("limit 1024TiB") != std::string::npos);
}

TEST_CASE_FIXTURE(Host, "a report claims no control that was not achieved") {
  const auto report = [&](bool achieved) {
    Run run = new_run();
    run.plan.permissions.limits.set("wall", "600");
    Start start;
    for (const char* name :
         {"network_namespace", "mount_namespace", "views", "rootfs", "limit.wall"}) {
      start.process.controls.push_back({name, {.achieved = achieved}});
    }
    const OpenRun open(site.data, run.id);
    append(site, run, start);
    return describe_run({}, receipts_of(run.id));
  };
  const std::string confined = report(true);
  const std::string loose = report(false);
  for (const char* claim : {"nothing but its own loopback", "no file", "limit 10m\n"}) {
    CHECK(confined.find(claim) != std::string::npos);
    CHECK(loose.find(claim) == std::string::npos);
  }
  CHECK(loose.find("MISSING") != std::string::npos);
}

}  // namespace
}  // namespace runwax::receipt
