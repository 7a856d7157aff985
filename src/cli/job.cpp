#include "cli/job.h"

#include <cstdlib>

#include "base/os/terminal.h"
#include "cli/console.h"
#include "suri/job.h"

namespace suri::cli {

void run_in_job(CommandFunction command, Arguments& arguments) {
  if (arguments.models.size() != 1) throw UsageError("--mpi takes exactly one model");
  const std::vector<int>& bench_threads = arguments.bench.threads;
  if (bench_threads.size() > 1) throw UsageError("--mpi takes one value of -t");
  const Job job([](const std::string& problem) {
    // Other threads may be waiting for the rank, so nothing is unwound.
    os::write_errors("suri: error: " + printable(problem) + "; the job ends\n");
    std::_Exit(1);
  });
  if (job.rank() == 0) {
    arguments.load.job = &job;
    return command(arguments);
  }
  // The launcher passes Ctrl-C to every rank, and rank 0 decides what it means.
  os::catch_ctrl_c();
  arguments.load.progress = nullptr;
  if (!bench_threads.empty()) arguments.load.threads = bench_threads.front();
  job.work(arguments.models.front().source, arguments.load);
}

}  // namespace suri::cli
