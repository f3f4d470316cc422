#include "runwax/oidc/job_token.hpp"

#include <algorithm>
#include <array>

#include "runwax/receipt/base64.hpp"
#include "runwax/receipt/key_files.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::oidc {
namespace {

constexpr std::string_view kLettersOfToken =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.";
constexpr std::array<std::string_view, 4> kClaimsOfEachToken{"jti", "iat", "nbf", "exp"};
// In the year 2255. A few years later, the clock's nanoseconds no longer fit their type.
constexpr uint64_t kLatestSecond = 9'000'000'000;

json::Value decode_token_part(std::string_view part, std::string_view name) {
  try {
    const json::Document document("", receipt::from_either_base64(std::string(part)).value_or(""));
    document.root().expect(json::Kind::kObject);
    return document.value();
  } catch (const sys::Error&) {
    // The parser's words may quote what it read.
    sys::fail("the token is no JWT: its {} is not a JSON object with distinct keys", name);
  }
}

const std::string& text_in_token(const json::Value& part, std::string_view name) {
  if (part[name].kind() != json::Kind::kString) {
    sys::fail("the token has no {} that is text", name);
  }
  return part[name].text();
}

std::chrono::sys_seconds time_in_token(const json::Value& claims, std::string_view name) {
  const std::string_view digits = claims[name].text();
  const auto seconds = sys::parse_number<uint64_t>(digits.substr(0, digits.find('.')));
  if (claims[name].kind() != json::Kind::kNumber || !seconds || *seconds > kLatestSecond ||
      digits.find_first_of("eE") != std::string_view::npos) {
    sys::fail("the token has no {} that is a time in seconds", name);
  }
  return std::chrono::sys_seconds(std::chrono::seconds(*seconds));
}

}  // namespace

std::string audience_of(const receipt::PublicKey& key) {
  return "runwax:" + key.fingerprint().text();
}

JobToken JobToken::parse(std::string_view text) {
  if (text.size() > kMaxJobTokenBytes) {
    sys::fail("the token is larger than the limit of {} bytes", kMaxJobTokenBytes);
  }
  if (std::ranges::count(text, '.') != 2 ||
      text.find_first_not_of(kLettersOfToken) != std::string_view::npos) {
    sys::fail("the token is no JWT, which is three parts of base64url with dots between them");
  }
  const size_t dot = text.find('.');
  const json::Value header = decode_token_part(text.substr(0, dot), "header");
  JobToken token{std::string(text), text_in_token(header, "alg")};
  if (token.algorithm != "RS256" && token.algorithm != "ES256") {
    sys::fail("the token has the algorithm {}, and only RS256 and ES256 are accepted",
              sys::quoted(token.algorithm));
  }
  if (header.find("crit") != nullptr) {
    sys::fail("the token's header has crit, and runwax knows no extension");
  }
  token.key_id = text_in_token(header, "kid");
  token.claims = decode_token_part(text.substr(dot + 1, text.rfind('.') - dot - 1), "payload");
  token.issuer = text_in_token(token.claims, "iss");
  token.begins = time_in_token(token.claims, token.claims["nbf"].is_null() ? "iat" : "nbf");
  token.ends = time_in_token(token.claims, "exp");
  return token;
}

void JobToken::require_audience(const receipt::PublicKey& key) const {
  const json::Value ours = audience_of(key);
  const json::Value& found = claims["aud"];
  const bool is_list_of_one = found.kind() == json::Kind::kArray && found.items().size() == 1;
  if ((is_list_of_one ? found.items()[0] : found) != ours) {
    sys::fail("the token has the audience {:.200}, and the key needs exactly {}",
              sys::printable(json::dump(found)), json::dump(ours));
  }
}

// Our times all have one width, so they sort as text.
void JobToken::require_valid_at(const std::string& time, std::chrono::seconds grace) const {
  if (time < sys::format_time(begins - kClockSkew)) {
    sys::fail("the token was not yet valid at {:.19}Z: it begins at {:.19}Z", sys::printable(time),
              sys::format_time(begins));
  }
  if (time >= sys::format_time(ends + grace)) {
    sys::fail("the token had expired at {:.19}Z: it ends at {:.19}Z", sys::printable(time),
              sys::format_time(ends));
  }
}

void JobToken::require_fit_for(const receipt::PublicKey& key) const {
  require_audience(key);
  require_valid_at(sys::format_time(std::chrono::system_clock::now()));
}

std::string JobToken::find_other_claim(const JobToken& other) const {
  for (const json::Value* side : {&claims, &other.claims}) {
    for (const std::string& name : side->keys()) {
      if (!sys::contains(kClaimsOfEachToken, name) && claims[name] != other.claims[name]) {
        return name.empty() ? "with no name" : name;
      }
    }
  }
  return {};
}

std::optional<JobToken> load_job_token(const site::PrivateDirectory& config) {
  const sys::Fd file = config.try_open_file(kJobTokenFile, O_RDONLY);
  if (!file) {
    return std::nullopt;
  }
  try {
    return JobToken::parse(sys::trim(sys::read_all(file.get())));
  } catch (const sys::Error& error) {
    throw Refusal(code::kTokenInvalid,
                  fmt::format("{}: {}", sys::join_path(config.path(), kJobTokenFile), error.what()),
                  "set up new config and data directories for this job",
                  "the file of the job's token is damaged");
  }
}

std::optional<std::string> vouch_for_start(const site::PrivateDirectory& config) {
  const auto token = load_job_token(config);
  if (!token) {
    return std::nullopt;
  }
  const receipt::PublicKey key = receipt::load_public_key(config);
  try {
    token->require_fit_for(key);
  } catch (const sys::Error& error) {
    throw Refusal(code::kTokenInvalid,
                  fmt::format("the key is that of a CI job, and {}", error.what()),
                  "repeat `runwax setup --oidc-token-from COMMAND` just before the run");
  }
  return token->text;
}

}  // namespace runwax::oidc
