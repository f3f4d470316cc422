#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runwax/evidence/audit.hpp"
#include "runwax/evidence/disclosure.hpp"

// `gate --markdown`: the gate's verdict, and what the runs behind it were asked, could do and did,
// for the body of a pull request. For that verb, which must have one thread.
namespace runwax::review {

// GitHub takes 65,536 characters, and the caller may want to add some.
inline constexpr size_t kMaxReportBytes = 60000;

// What this host can add to the evidence.
struct Host {
  std::vector<std::string> private_directories;  // the config directory first, which has presets
  evidence::Disclosure disclosure;
  const site::PrivateDirectory* data = nullptr;  // if anything is to be disclosed
};

std::string report_on_export(const changes::GateVerdict& verdict, const Host& host);

// Of a gate that could not begin to judge.
std::string report_on_error(const std::string& error);

// Takes any number of commits, and keeps only what may fit.
class RangeReport {
 public:
  RangeReport();
  RangeReport(const RangeReport&) = delete;
  RangeReport& operator=(const RangeReport&) = delete;
  ~RangeReport();

  void add(const evidence::CommitVerdict& verdict);
  // `counts` is a phrase of ours on the commits' origins. `error` is what stopped the gate, if
  // anything did.
  [[nodiscard]] std::string write(const evidence::AuditedRange& range, const std::string& counts,
                                  const std::string& error, const Host& host);

 private:
  struct Gathered;

  std::unique_ptr<Gathered> gathered_;
};

}  // namespace runwax::review
