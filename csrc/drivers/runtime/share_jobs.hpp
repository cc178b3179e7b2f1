// Shares out jobs that are themselves parallel: either one job per thread, or one job at a time on
// all threads.
#pragma once

#include "drivers/runtime/team.hpp"

namespace sf {

// Runs jobs [0, count), each of about `cycles`. `make_worker(inner_team)` returns a worker that
// runs a job on that team, which is one thread if the jobs are many and short, and otherwise all of
// them. A job's result must not depend on the number of threads.
template <class MakeWorker>
void share_jobs(const Team& team, Index count, double cycles, MakeWorker make_worker) {
  constexpr double kMaxCyclesPerTask = 3e8;
  const Index threads = team.threads_for(cycles * count);
  const bool divides_well = count >= 4 * threads || count % threads == 0;
  if (cycles < kMaxCyclesPerTask && (divides_well || team.threads_for(cycles) == 1)) {
    const Team alone(1, [] {});
    team.run(count, cycles * count, [&] { return make_worker(alone); });
  } else {
    // A cost of zero keeps the jobs on this thread, which checks for Ctrl-C between them.
    team.run(count, 0, [&] { return make_worker(team); });
  }
}

}  // namespace sf
