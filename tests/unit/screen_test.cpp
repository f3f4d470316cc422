#include "runwax/egress/screen.hpp"

#include <doctest/doctest.h>

#include <random>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

struct Screened {
  std::string verdict;  // "passed", or the reason and the name
  std::string sent;
};

// In pieces of at most `most` bytes.
Screened screened(std::string_view stream, size_t most, std::mt19937& chance,
                  const std::string& name = "api.test") {
  Screen screen(name);
  Screened result{"passed"};
  for (bool has_ended = false; !has_ended;) {
    has_ended = stream.empty();
    const size_t size = std::min(stream.size(), 1 + chance() % most);
    has_ended ? screen.take_end() : screen.take(stream.substr(0, size));
    stream.remove_prefix(size);
    result.sent += screen.cleared();
    screen.note_sent(screen.cleared().size());
  }
  if (const auto& objection = screen.objection()) {
    result.verdict = fmt::format("{} {}", objection->reason, objection->name);
  }
  return result;
}

// `good` is what comes before, and may go out.
void check_verdict(const std::string& good, const std::string& rest, std::string_view verdict,
                   const std::string& name = "api.test") {
  std::mt19937 chance(1);
  const size_t least = rest.size() > 1000 ? 20'000 : 1;
  for (const size_t most : {least, 7 * least, size_t{1} << 30}) {
    const Screened result = screened(good + rest, most, chance, name);
    INFO(sys::printable((good + rest).substr(0, 300)), " in pieces of ", most);
    CHECK(result.verdict == verdict);
    CHECK((verdict == "passed" ? result.sent == good + rest : good.starts_with(result.sent)));
  }
}

std::string request_with(const std::string& fields, const std::string& line = "GET / HTTP/1.1") {
  return line + "\r\n" + fields + "\r\n";
}

std::string good_request(const std::string& fields = "") {
  return request_with("Host: api.test\r\n" + fields, "POST / HTTP/1.1");
}

std::string chunked_head() {
  return good_request("Transfer-Encoding: chunked\r\n");
}

std::string frame_of(char type, char flags, const std::string& payload) {
  return std::string{0, 0, static_cast<char>(payload.size()), type, flags, 0, 0, 0, 1} + payload;
}

// A GET of /, whose authority also enters the table of fields.
std::string fields_for(const std::string& authority) {
  return "\x82\x86\x84\x41" + std::string(1, static_cast<char>(authority.size())) + authority;
}

std::string good_http2() {
  return std::string(kHttp2Preface) + frame_of(4, 0, "") + frame_of(1, 4, fields_for("api.test")) +
         frame_of(0, 1, "data");
}

// Each is a place where a next request may start.
std::vector<std::string> good_beginnings() {
  const std::string other = request_with("Host: other.test\r\n");
  return {"",
          good_request(),
          good_request(fmt::format("Content-Length: {}\r\n", other.size())) + other,
          chunked_head() + "0\r\n\r\n",
          chunked_head() + fmt::format("1;a=\"b\"\r\nx\r\n{:x}\r\n{}\r\n0\r\nSum: 1\r\n\r\n",
                                       other.size(), other),
          good_request("Connection: Upgrade\r\nUpgrade: websocket\r\n")};
}

TEST_CASE("each request must name the connection's host, in any spelling") {
  for (const std::string& before : good_beginnings()) {
    for (const std::string host : {"api.test", "API.Test", "api.test:8080", "\tapi.test.:80 "}) {
      check_verdict(before, request_with("hOST:" + host + "\r\n"), "passed");
    }
    for (const char* line : {"\r\n\nGET / HTTP/1.0", "OPTIONS * HTTP/1.1", "brew /pot HTTP/1.1",
                             "GET HTTP://api.test:80?a=http://other.test/ HTTP/1.1"}) {
      check_verdict(before, request_with("Host: api.test\r\n", line), "passed");
    }
    for (const std::string& request :
         {request_with("Host: Other.test.:80\r\n"),
          request_with("Host: other.test\r\n", "\r\n \nBREW / HTTP/1.0"),
          request_with("Host: api.test\r\nHost: other.test\r\n"),
          request_with("Host: other.test\r\n", "GET http://api.test/ HTTP/1.1"),
          request_with("Host: api.test\r\n", "GET http://other.test/ HTTP/1.1"),
          request_with("Host: api.test\r\n", "CONNECT other.test:443 HTTP/1.1")}) {
      check_verdict(before, request, "host other.test");
    }
    for (const std::string& request :
         {request_with(""), request_with("", "GET / HTTP/1.0"), request_with("Host:\r\n"),
          request_with("Host: api.test:80@other.test\r\n"), request_with("Host: [api.test]\r\n"),
          request_with("Host: api.test, other.test\r\n"),
          request_with("Host: api.test\r\n", "GET http://api.test#@other.test/ HTTP/1.1"),
          request_with("Host: api.test\r\n", "CONNECT api.test:22 HTTP/1.1")}) {
      check_verdict(before, request, "host api.test");
    }
  }
}

TEST_CASE("a request that servers may read in two ways is malformed") {
  for (const std::string& before : good_beginnings()) {
    for (const char* fields :
         {"Host: api.test\r\n", "A: b\r\n Host: other.test\r\n", "A: b\nHost: other.test\r\n",
          "A: b\rHost: other.test\r\n", "Host : other.test\r\n", "Content-Length: +1\r\n",
          "Content-Length: 1, 1\r\n", "Content-Length: 1\r\nContent-Length: 2\r\n",
          "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n", "Transfer-Encoding: xchunked\r\n",
          "Transfer-Encoding: gzip\r\nContent-Length: 1\r\n"}) {
      check_verdict(before, good_request(fields), "malformed api.test");
    }
    for (const char* line : {"GET\t/\tHTTP/1.1", "BREW  / http/1.1", "GET / HTTP/1.2", "GET /",
                             "GET http://other.test/", "GET @other.test/ HTTP/1.1"}) {
      check_verdict(before, request_with("Host: api.test\r\n", line), "malformed api.test");
    }
    check_verdict(before, "GET / HTTP/1.1\r\nHost: other.test\r\n", "malformed api.test");
  }
  const std::string filler(kMaxHeadBytes, 'A');
  for (const std::string& request :
       {good_request("A: " + filler + "\r\n"), "BREW /" + filler,
        std::string(kMaxHeadBytes, '\n') + good_request(),
        request_with("Host: api.test\r\nTransfer-Encoding: chunked\r\n", "POST / HTTP/1.0")}) {
    check_verdict("", request, "malformed api.test");
  }
  for (const char* body : {"1\nx\r\n", "1;a=\"\r\nx\r\n0\r\n\r\n", "0x1\r\n", "100000000\r\n",
                           "0\r\nHost: other.test\r\n\r\n"}) {
    check_verdict(chunked_head(), body, "malformed api.test");
  }
  check_verdict(chunked_head() + "1\r\nx", "yz\r\n", "malformed api.test");
}

TEST_CASE("an address and loopback need no name, and take no other") {
  const auto check_host = [](const char* name, const std::string& host, const char* verdict) {
    check_verdict("", request_with(host.empty() ? "" : "Host: " + host + "\r\n"), verdict, name);
  };
  for (const char* name : {"localhost", "127.0.0.1", "::1"}) {
    for (const char* host : {"", "localhost:11434", "127.0.0.1:11434", "[::1]", "0.0.0.0:11434"}) {
      check_host(name, host, "passed");
    }
    check_host(name, "other.test", "host other.test");
  }
  check_host("2001:db8::7", "[2001:DB8:0::7]:80", "passed");
  check_host("192.0.2.7", "", "passed");
  check_host("192.0.2.7", "localhost", "host localhost");
  check_host("api.test", "127.64.16.1", "host 127.64.16.1");
}

TEST_CASE("each request of HTTP/2 must name the connection's host") {
  const std::string other = fields_for("other.test");
  for (const std::string& before :
       {good_http2(), good_request("Upgrade: h2c\r\n") + good_http2()}) {
    check_verdict(before, frame_of(1, 4, "\x82\x86\x84\xbe"), "passed");
    check_verdict(before, frame_of(1, 0x2c, "\2prior" + fields_for("api.test") + "pp"), "passed");
    check_verdict(before, frame_of(1, 4, other), "host other.test");
    check_verdict(before, frame_of(1, 0, other.substr(0, 9)) + frame_of(9, 4, other.substr(9)),
                  "host other.test");
    check_verdict(before, frame_of(1, 4, fields_for("api.test") + "\x66\nother.test"),
                  "host other.test");
    check_verdict(before, frame_of(1, 4, "\x82\x86\x84"), "host api.test");
    check_verdict(before, frame_of(1, 4, "\2\7CONNECT\xbe"), "host api.test");
    check_verdict(before, frame_of(1, 4, "\xff"), "malformed api.test");
    check_verdict(before, frame_of(9, 4, other), "malformed api.test");
  }
}

TEST_CASE("other protocols pass without waiting for more") {
  using namespace std::string_literals;
  for (const std::string& opening :
       {"SSH-2.0-OpenSSH_9.2p1 Debian\r\n"s, "\0\0\0\x08\x04\xd2\x16\x2f"s, "EHLO me\r\n"s,
        "*1\r\n$4\r\nPING\r\n"s, "GET key\r\n"s, "CONNECT {}\r\n"s, "ping"s, "AMQP\0\0\x09\1"s,
        "OPTIONS rtsp://api.test/ RTSP/1.0\r\n"s, "0032git-upload-pack /a.git\0"s,
        std::string(2 * kMaxHeadBytes, 'x'), chunked_head() + "1\r\nx\r\n",
        good_request("Upgrade: websocket\r\n") + "\x81\x81\1\3ok!"}) {
    Screen screen("api.test");
    screen.take(opening);
    CHECK(screen.cleared() == opening);
  }
}

TEST_CASE("bytes that went out in doubt do not spare a request its check") {
  Screen screen("api.test");
  screen.take("GE");
  REQUIRE(screen.doubt_ends());
  screen.end_doubt();
  CHECK(screen.cleared() == "GE");
  screen.take("T / HTTP/1.1\r\nHost: other.test\r\n");
  CHECK(!screen.doubt_ends());
  screen.take("\r\n");
  CHECK(screen.objection().value().name == "other.test");
}

TEST_CASE("however a damaged stream is split, the verdict is the same") {
  std::mt19937 chance(1);
  std::vector<std::string> parts = good_beginnings();
  parts.insert(parts.end(), {good_http2(), request_with("Host: other.test\r\n"), "\r\n"});
  size_t passed = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string stream = parts[1 + chance() % (parts.size() - 1)];
    stream += parts[chance() % parts.size()];
    for (size_t edits = chance() % 3; edits > 0; --edits) {
      const char copied = stream[chance() % stream.size()];
      const char byte = chance() % 2 == 0 ? copied : static_cast<char>(chance());
      const size_t place = chance() % stream.size();
      stream.replace(place, chance() % 2, 1, byte);
    }
    const Screened whole = screened(stream, size_t{1} << 30, chance);
    const Screened split = screened(stream, 1 + chance() % 20, chance);
    INFO(sys::printable(stream));
    REQUIRE(split.verdict == whole.verdict);
    REQUIRE(stream.starts_with(split.sent));
    REQUIRE((whole.verdict != "passed" || split.sent == whole.sent));
    passed += whole.verdict == "passed" ? 1 : 0;
  }
  CHECK((passed > 500 && passed < 2500));
}

}  // namespace
}  // namespace runwax::egress
