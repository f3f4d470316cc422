#pragma once

// Changes the file from which this process runs, without executing anything. For `runwax` and
// `runwax-plan`, before they have a thread.
namespace runwax::runtime {

// `program` is another way to the very file that is running. /proc/PID/exe and map_files then lead
// there, in children too. False if that cannot be done, and the process is then none the worse.
bool try_run_from(int program);

}  // namespace runwax::runtime
