#include "disclosures.hpp"

#include "runwax/cell/helper.hpp"
#include "runwax/changes/encoding.hpp"
#include "runwax/git/program.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::review {
namespace {

constexpr std::chrono::minutes kTimeForTranscript{10};
constexpr size_t kMaxListBytes = size_t{8} << 20;

// Errors may name paths of this host, so they go to stderr and not into the report.
template <typename Content>
Disclosed<Content> find_disclosed(const evidence::Disclosable& wanted, const OpenDisclosed& open,
                                  const Host& host, const std::function<Content(int file)>& read) {
  std::string why_none = "not disclosed";
  const auto warn = [&](std::string_view why) {
    sys::log_warning(fmt::format("the {} of run {:.12}: {}", wanted.what(), wanted.run, why));
  };
  for (const bool is_hosts : {false, true}) {
    if (is_hosts && !wanted.is_in(host.disclosure)) {
      break;
    }
    try {
      const sys::Fd file = is_hosts ? wanted.open_on_host(*host.data) : open(wanted.file_name());
      if (file && changes::digest_of_file(file.get()) == wanted.signed_as) {
        return {.content = read(file.get())};
      }
      if (file) {
        why_none =
            fmt::format("NOT SHOWN: the stored {} is not the one that was signed", wanted.what());
        warn("it is not the one that the receipts name");
      } else if (is_hosts) {
        warn("this host has none to disclose");
      }
    } catch (const sys::Error& error) {
      why_none = fmt::format("NOT SHOWN: the {} could not be read", wanted.what());
      warn(error.what());
    }
  }
  return {.why_none = why_none};
}

// An argument may be empty.
std::vector<std::string> read_arguments(int file) {
  const std::string bytes = git::read_memory_file(file);
  std::vector<std::string> arguments;
  for (size_t start = 0; start < bytes.size(); start += arguments.back().size() + 1) {
    arguments.emplace_back(bytes.substr(start, bytes.find('\0', start) - start));
  }
  return arguments;
}

models::AskedCommands list_commands_in_cell(int transcript, bool may_be_cut) {
  cell::Helper reader(std::array{transcript}, [&] {
    // It runs none, but only such a cell is open to a caller without privilege.
    cell::enter({.runs_programs = true});
    cell::reply(models::list_commands(transcript, may_be_cut));
  });
  auto asked = reader.receive<models::AskedCommands>(kTimeForTranscript, kMaxListBytes);
  reader.await_end();
  return asked;
}

}  // namespace

Disclosed<std::vector<std::string>> find_arguments(const changes::ExportedRun& run,
                                                   const OpenDisclosed& open, const Host& host) {
  const auto task = evidence::list_disclosable(run.id, run.said).front();
  return find_disclosed<std::vector<std::string>>(task, open, host, read_arguments);
}

Disclosed<models::AskedCommands> find_commands(const changes::ExportedRun& run,
                                               const OpenDisclosed& open, const Host& host) {
  const auto& transcript = run.said.exit->transcript;
  if (!transcript) {
    return {.why_none = "not known: the run has no transcript"};
  }
  const auto wanted = evidence::list_disclosable(run.id, run.said).back();
  return find_disclosed<models::AskedCommands>(wanted, open, host, [&](int file) {
    return list_commands_in_cell(file, transcript->omitted > 0);
  });
}

}  // namespace runwax::review
