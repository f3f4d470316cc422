#include "exported_line.hpp"

#include "runwax/receipt/line.hpp"
#include "runwax/receipt/verify.hpp"

namespace runwax::changes {

ExportedLine read_exported_line(const GateRequest& request) {
  receipt::Verifier verifier(request.trusted, receipt::Shape::kRun);
  ExportedLine line;
  std::vector<std::pair<receipt::Receipt, receipt::Receipt>> ends;
  receipt::for_each_exported(request.export_path, [&](receipt::Receipt one) {
    verifier.add(one);
    if (ends.empty() || ends.back().first.run != one.run) {
      if (ends.size() == receipt::kMaxRunsInLine) {
        sys::fail("the export has more than the limit of {} runs", receipt::kMaxRunsInLine);
      }
      line.runs.push_back({one.run});
      ends.emplace_back(one, one);
    }
    line.runs.back().amendments.add(one);
    line.runs.back().execs += one.event == receipt::Event::kExec ? 1 : 0;
    ends.back().second = std::move(one);
  });
  line.key_file = verifier.finish().signer->file;
  if (const auto missing = receipt::continues_of(ends.front().first)) {
    sys::fail(
        "run {} continues run {}, whose receipts are missing; `runwax receipt export` of a line's "
        "last run gives them all",
        ends.front().first.run, missing->run);
  }
  for (size_t index = 0; const auto& [first, last] : ends) {
    if (first.event != receipt::Event::kStart || last.event != receipt::Event::kExit) {
      sys::fail("run {} is not whole: its last receipt is `{}`, not `exit`", last.run,
                receipt::event_name(last.event));
    }
    line.runs.at(index++).said = receipt::StartedRun::read(first, last);
  }
  return line;
}

}  // namespace runwax::changes
