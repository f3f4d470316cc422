#pragma once

#include "runwax/build_info.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/key_files.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/receipt/verify.hpp"
#include "runwax/signer/signing_key.hpp"
#include "runwax/sys/install.hpp"
#include "support.hpp"

namespace runwax::receipt {

using signer::SigningKey;
using test::failure_of;
using Lines = std::vector<std::string>;

inline Run new_run(const std::string& container = "box",
                   const std::optional<std::string>& label = {}) {
  return {new_run_id(),
          container,
          {.revision = 1},
          {.template_ = "coder", .label = label},
          {{"plan", digest::of_bytes("plan")}}};
}

// Three such receipts fill a segment.
inline Names bulky_names() {
  return {std::string(kSegmentBytes * 3 / 10, 'x')};
}

inline Verification verify_lines(const Lines& lines, const PublicKey& key,
                                 std::vector<Anchor> anchors = {}) {
  Verifier verifier(key, Shape::kEither, std::move(anchors));
  for (size_t index = 0; index < lines.size(); ++index) {
    verifier.add(Receipt::parse(lines[index], fmt::format("export:{}", index + 1)));
  }
  return verifier.finish();
}

inline Lines lines_of(const std::vector<Receipt>& receipts) {
  Lines lines;
  for (const Receipt& receipt : receipts) {
    lines.push_back(receipt.envelope.line());
  }
  return lines;
}

// Each with a signer of its own, since tests fork.
inline Anchor append(const site::Directories& site, const Run& run, const RunEvent& event) {
  Signer signer;
  return append(site, signer, run, event);
}

inline Anchor append_refusal(const site::Directories& site, const Run& run, const Refusal& refusal,
                             const digest::Digest& config) {
  Signer signer;
  return append_refusal(site, signer, run, refusal, config);
}

inline KeySetup ensure_key(const site::PrivateDirectory& config, const std::string& path = {}) {
  return Signer().ensure_key(config, std::nullopt, path);
}

// Has the signer that was just built found, whether or not it is installed.
struct Installation {
  Installation() {
    const std::string helpers = root / kHelperDirectory;
    sys::make_directories(helpers, 0700);
    sys::check(::symlink(SIGNER_PROGRAM, (helpers + "/runwax-signer").c_str()), "link the signer");
    sys::set_own_path(helpers + "/unit-tests");
  }

  test::TemporaryDirectory root;
};

// A key and an empty journal.
struct Host {
  Host() { start_journal(site.data); }

  Run whole_run(const Run& run = new_run(), const Names& filler = {}) const {
    OpenRun open(site.data, run.id);
    Signer signer;
    append(site, signer, run, Start{.surroundings = {{.withheld = filler}}});
    append(site, signer, run, Exit{.outcome = {.limits_hit = filler}});
    open.close(site.data);
    return run;
  }

  [[nodiscard]] std::vector<Receipt> receipts() const {
    const Snapshot journal(site.data);
    std::vector<Receipt> all;
    ReceiptStream stream = journal.from(0);
    while (auto receipt = stream.next()) {
      all.push_back(std::move(*receipt));
    }
    return all;
  }

  [[nodiscard]] std::vector<Receipt> receipts_of(std::string_view name) const {
    const Snapshot journal(site.data);
    return read_run(journal, find_run(journal, name));
  }

  [[nodiscard]] std::string events_of(const Run& run) const {
    const std::vector<Receipt> own = receipts_of(run.id);
    verify_run(Snapshot(site.data), own, load_public_key(site.config));
    std::string events;
    for (const Receipt& receipt : own) {
      events += fmt::format("{}{}", events.empty() ? "" : " ", event_name(receipt.event));
    }
    return events;
  }

  Verification verify() const {
    return verify_journal(Snapshot(site.data), load_public_key(site.config));
  }

  [[nodiscard]] std::string read(std::string_view name) const {
    return sys::read_file(AT_FDCWD, root / name);
  }

  [[nodiscard]] Segments segments() const { return Segments(site.data); }

  Installation installation;
  test::TemporaryDirectory root;
  site::Directories site{site::PrivateDirectory::ensure(root / "config"),
                         site::ensure_data_directory(root / "data")};
  PublicKey first_key = ensure_key(site.config).key;
};

inline constexpr std::string_view kFirstSegment = "data/journal/0000000000000001.jsonl";

}  // namespace runwax::receipt
