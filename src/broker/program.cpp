#include <malloc.h>
#include <sys/prctl.h>

#include "runwax/broker/echo.hpp"
#include "runwax/broker/process.hpp"
#include "runwax/policy/roots.hpp"
#include "runwax/sys/wording.hpp"
#include "server.hpp"

namespace runwax::broker {
namespace {

// The workload decides how much waits here, and its cgroup does not count that.
constexpr uint64_t kMostMemory = uint64_t{2} << 30;
constexpr int kMostSpareMemory = 16 << 20;

// The receipt is to say that the broker held it.
void require_unknown_to_workload(const Key& key, const Setup& setup,
                                 const std::vector<policy::SecretValue>& secrets) {
  const auto refuse = [&](const std::string& place, std::string_view remedy) {
    throw Refusal(code::kSecretExposed,
                  fmt::format("{} holds the value of secret {}, which only the broker is to have",
                              place, sys::quoted(key.name)),
                  remedy);
  };
  for (const std::string& variable : setup.variables) {
    if (const std::string name = variable.substr(0, variable.find('='));
        holds_key(variable, {&key})) {
      refuse(holds_key(name, {&key}) ? "a variable" : "the variable " + sys::quoted(name),
             "do not pass that variable");
    }
  }
  for (const policy::SecretValue& other : secrets) {
    if (setup.secrets.at(other.name).for_.empty() && holds_key(other.bytes, {&key})) {
      refuse("secret " + sys::quoted(other.name), "give that one \"for\" too, or leave it out");
    }
  }
  for (const std::string& argument : setup.arguments) {
    if (holds_key(argument, {&key})) {
      refuse("an argument", "have the command read the secret's variable, which is a placeholder");
    }
  }
}

// Fills both. Its refusal is the reply.
Greeting read_hosts_files(const Setup& setup, std::optional<Books>& books, std::string& roots) {
  try {
    Greeting greeting;
    const auto secrets = policy::read_secrets(setup.secrets);
    for (const Key& key : books.emplace(setup, secrets).keys) {
      require_unknown_to_workload(key, setup, secrets);
      greeting.placeholders[key.name] = key.placeholder;
    }
    roots = policy::read_roots(setup.ca_file);
    return greeting;
  } catch (const Refusal& refusal) {
    books.reset();
    return {.refusal = refusal.parts()};
  }
}

Report report_of(const Books& books) {
  return {books.ledger.traffic(),
          books.meter ? books.meter->use() : std::vector<receipt::ModelUse>()};
}

Report conclude(Books& books, Server& server) {
  server.finish();
  Report report = report_of(books);
  if (books.meter) {
    const models::Written written = books.meter->finish();
    report.recorded = written.requests;
    report.omitted = written.omitted;
  }
  return report;
}

void obey(Books& books, Server& server) {
  for (egress::Order order; !order.finish;) {
    server.serve_until_readable(STDIN_FILENO);
    try {
      order = cell::read_order<egress::Order>();
    } catch (const sys::Error&) {
      conclude(books, server);  // the run is lost, and its transcript need not be
      throw;
    }
    if (order.drain_ms) {
      cell::reply(server.drain(std::chrono::milliseconds(*order.drain_ms)));
    } else {
      cell::reply(order.finish ? conclude(books, server) : report_of(books));
    }
  }
}

void serve() {
  const auto setup = cell::read_order<Setup>();
  std::optional<Books> books;
  std::string roots;
  cell::reply(read_hosts_files(setup, books, roots));
  if (!books) {
    return;
  }
  // This also loads the host's configuration of OpenSSL, and its modules, while they are in reach.
  check_tls(::OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr) == 1,
            "start OpenSSL");
  const auto ca_file =
      setup.ca_file.empty() ? std::nullopt : std::optional(digest::of_bytes(roots));
  TlsContexts tls(setup.places, std::move(roots));
  Ready ready{tls.authority.pem(), ca_file};
  for (const Key& key : books->keys) {
    ready.marks[key.name] = policy::SecretMark::of(key.value, key.placeholder);
  }
  cell::reply(ready);
  cell::enter({.uses_sockets = true,
               .outlives_parent = true,
               .user = cell::nobody_for_root(),
               .memory = kMostMemory});

  std::vector<sys::Fd> descriptors;
  const auto begin = cell::read_order<Begin>(&descriptors);
  if (descriptors.size() > Begin::kTranscript) {
    Books& all = *books;
    all.meter.emplace(models::Meter::Setup{
        setup.budget, std::move(descriptors[Begin::kTranscript]), begin.room_for_transcript,
        [&all](const std::string& text) { return all.without_secrets(text); },
        [&all](models::Stop /*why*/) { all.has_token_news = true; }});
  }
  Server server(*books, tls, descriptors);
  cell::reply(true);
  obey(*books, server);
}

}  // namespace

int run_broker() {
  ::prctl(PR_SET_DUMPABLE, 0);
  // Buffers come and go with each piece, and must not cost a system call each time.
  ::mallopt(M_MMAP_THRESHOLD, kMostSpareMemory);  // NOLINT(concurrency-mt-unsafe): one thread
  ::mallopt(M_TRIM_THRESHOLD, kMostSpareMemory);  // NOLINT(concurrency-mt-unsafe)
  return cell::reply_to_failure(serve);
}

}  // namespace runwax::broker
