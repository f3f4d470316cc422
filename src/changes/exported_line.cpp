#include "runwax/changes/exported_line.hpp"

#include "runwax/receipt/line.hpp"
#include "runwax/receipt/verify.hpp"

namespace runwax::changes {
namespace {

class LineGatherer {
 public:
  void add(receipt::Receipt one) {
    if (ends_.empty() || ends_.back().first.run != one.run) {
      if (ends_.size() == receipt::kMaxRunsInLine) {
        sys::fail("the export has more than the limit of {} runs", receipt::kMaxRunsInLine);
      }
      line_.runs.push_back({one.run});
      ends_.emplace_back(one, one);
    }
    line_.runs.back().amendments.add(one);
    line_.runs.back().job.add(one);
    line_.runs.back().execs += one.event == receipt::Event::kExec ? 1 : 0;
    ends_.back().second = std::move(one);
  }

  ExportedLine finish(std::string key_file) {
    if (ends_.empty()) {
      sys::fail("there is no receipt");
    }
    for (size_t index = 0; auto& [first, last] : ends_) {
      if (first.event != receipt::Event::kStart || last.event != receipt::Event::kExit) {
        sys::fail("run {} is not whole: its last receipt is `{}`, not `exit`", last.run,
                  receipt::event_name(last.event));
      }
      ExportedRun& run = line_.runs.at(index++);
      run.said = receipt::StartedRun::read(first, last);
      run.ends.push_back(std::move(first));
      run.ends.push_back(std::move(last));
    }
    if (const auto& missing = line_.runs.front().said.surroundings.continues) {
      sys::fail(
          "run {} continues run {}, whose receipts are missing; `runwax receipt export` of a "
          "line's last run gives them all",
          line_.runs.front().id, missing->run);
    }
    line_.key_file = std::move(key_file);
    line_.last_receipt = ends_.back().second.anchor.digest;
    return std::move(line_);
  }

 private:
  ExportedLine line_;
  std::vector<std::pair<receipt::Receipt, receipt::Receipt>> ends_;
};

LineGatherer gather(const std::string& path, receipt::Verifier& verifier) {
  LineGatherer gatherer;
  receipt::for_each_exported(path, [&](receipt::Receipt one) {
    verifier.add(one);
    gatherer.add(std::move(one));
  });
  return gatherer;
}

}  // namespace

ExportedLine read_exported_line(const std::string& path, const receipt::GivenKeys& trusted) {
  receipt::Verifier verifier(trusted, receipt::Shape::kRun);
  LineGatherer line = gather(path, verifier);
  return line.finish(verifier.finish().signer->file);
}

ExportedLine read_exported_line(const std::string& path, const oidc::Issuer& issuer) {
  receipt::Verifier verifier(receipt::GivenKeys(), receipt::Shape::kRun);
  ExportedLine line = gather(path, verifier).finish("");
  require_tokens(line, issuer, line.runs.back().job.key.value());
  return line;
}

void require_tokens(ExportedLine& line, const oidc::Issuer& issuer,
                    const receipt::PublicKey& signer) {
  for (ExportedRun& run : line.runs) {
    try {
      run.vouched_for = issuer.vouch_for(run.job, signer);
    } catch (const sys::Error& error) {
      throw Unvouched(line.runs.size() == 1 ? std::string(error.what())
                                            : fmt::format("run {:.12}: {}", run.id, error.what()));
    }
  }
}

ExportedLine read_vouched_line(std::string_view text, const std::string& name) {
  receipt::Verifier verifier(receipt::GivenKeys(), receipt::Shape::kRun);
  LineGatherer line;
  for (size_t number = 1; const std::string_view envelope : sys::split(text, '\n')) {
    receipt::Receipt one = receipt::Receipt::parse(envelope, fmt::format("{}:{}", name, number++));
    verifier.follow(one);
    line.add(std::move(one));
  }
  return line.finish("");
}

}  // namespace runwax::changes
