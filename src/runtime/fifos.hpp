#pragma once

// How `start` reaches a created container. They need only read and write on the inside, and give it
// no handle on a directory of the host. For both sides.
namespace runwax::runtime {

// The process waits for one byte. The container counts as created while this exists.
inline constexpr const char* kStartFifo = "start.fifo";
// Carries an error back, and closes when the workload runs.
inline constexpr const char* kReportFifo = "report.fifo";

}  // namespace runwax::runtime
