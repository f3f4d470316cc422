#include "job_key.hpp"

#include <cstdlib>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/key_files.hpp"
#include "runwax/sys/process_group.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cli {
namespace {

constexpr std::chrono::seconds kTimeForToken{30};
// A key that came with a runner's image has signed nothing either, and every job has it.
constexpr std::chrono::hours kOldestKeptKey{1};
// The job that made it may be followed by a long queue.
constexpr std::chrono::hours kOldestGivenKey{24};
constexpr std::string_view kOutputIsWithheld =
    "what it wrote is not shown, since that may hold a credential";

[[noreturn]] void refuse_lasting_key(std::string_view why) {
  sys::fail(
      "--oidc-token-from vouches for a key for good, so the key must be this job's alone, and {}; "
      "give each job new directories, with `runwax --config DIR setup --data DIR`",
      why);
}

bool is_older_than(const std::optional<struct stat>& file, std::chrono::hours age) {
  return file && S_ISREG(file->st_mode) &&
         std::chrono::system_clock::from_time_t(file->st_mtime) + age <
             std::chrono::system_clock::now();
}

// Empty if it gave what may be a token.
std::string find_fault_of_command(const sys::GroupResult& result) {
  if (result.output.size > oidc::kMaxJobTokenBytes) {
    return fmt::format("printed more than the limit of {} bytes", oidc::kMaxJobTokenBytes);
  }
  if (!result.status) {
    return fmt::format("did not end in {} s", kTimeForToken.count());
  }
  if (!result.status->success()) {
    return fmt::format(
        "failed ({}{})", result.status->describe(),
        result.status->code() == sys::kExitNotExecuted ? ": a program was not found" : "");
  }
  return sys::trim(result.output.end).empty() ? "printed nothing" : "";
}

std::string run_token_command(const std::string& command, const std::string& audience) {
  const sys::Fd nothing = sys::open_file(AT_FDCWD, "/dev/null", O_RDWR);
  const auto prepare = [&] {
    // A shell's trace or `curl -v` would put the request's token on stderr.
    sys::install_fd(nothing.get(), STDERR_FILENO);
    ::setenv("RUNWAX_AUDIENCE", audience.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): one thread
  };
  const sys::GroupResult result = sys::run_in_group({.path = "/bin/sh",
                                                     .arguments = {"sh", "-c", command},
                                                     .input = nothing.get(),
                                                     .prepare = prepare,
                                                     .kept_bytes = oidc::kMaxJobTokenBytes,
                                                     .time = kTimeForToken,
                                                     .most_output = oidc::kMaxJobTokenBytes});
  if (const std::string fault = find_fault_of_command(result); !fault.empty()) {
    sys::fail("the command {}; {}. To keep its stderr, add 2>FILE to it", fault, kOutputIsWithheld);
  }
  return result.output.end;
}

// GitHub's reply is {"value": TOKEN}.
std::string token_in_output(const std::string& output) {
  std::string text(sys::trim(sys::without_byte_order_mark(output)));
  if (!text.starts_with('{')) {
    return text;
  }
  try {
    return json::Document("", text).root()["value"].string();
  } catch (const sys::Error&) {
    sys::fail(R"(the command printed neither a token nor JSON with one as its "value"; {})",
              kOutputIsWithheld);
  }
}

}  // namespace

void require_fresh_key_file(const std::string& path) {
  if (is_older_than(sys::try_stat_target(path), kOldestGivenKey)) {
    sys::fail(
        "--oidc-token-from vouches for a key for good, and {} is more than a day old; make a new "
        "key for each job",
        path);
  }
}

void require_key_of_job(const site::Directories& directories, bool has_outside_signer) {
  const site::PrivateDirectory& config = directories.config;
  if (has_outside_signer || receipt::has_key_file(config, receipt::kOutsideSignerFile)) {
    refuse_lasting_key("an outside signer keeps its key");
  }
  if (oidc::load_job_token(config)) {
    return;
  }
  if (receipt::journal_key(directories.data)) {
    refuse_lasting_key(fmt::format("the journal in {} has receipts", directories.data.path()));
  }
  if (is_older_than(sys::try_stat(config.fd(), receipt::kSigningKeyFile), kOldestKeptKey)) {
    refuse_lasting_key(fmt::format("the one in {} is more than an hour old", config.path()));
  }
}

oidc::JobToken fetch_job_token(const site::PrivateDirectory& config, const receipt::PublicKey& key,
                               const std::string& command) {
  oidc::JobToken token = sys::with_context("--oidc-token-from", [&] {
    auto given =
        oidc::JobToken::parse(token_in_output(run_token_command(command, oidc::audience_of(key))));
    given.require_fit_for(key);
    return given;
  });
  const sys::Fd lock = receipt::lock_key_files(config);
  const auto earlier = oidc::load_job_token(config);
  if (const std::string claim = earlier ? earlier->find_other_claim(token) : ""; !claim.empty()) {
    refuse_lasting_key(fmt::format("the one in {} has the token of a job with another {}",
                                   config.path(), sys::quoted(claim)));
  }
  receipt::store_key_file(config, oidc::kJobTokenFile, token.text + "\n", 0600);
  return token;
}

}  // namespace runwax::cli
