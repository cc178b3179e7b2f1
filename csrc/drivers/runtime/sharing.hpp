// Two ways for a team to share jobs that can each use a team: a job a thread, or job after job.
#pragma once

#include "drivers/runtime/team.hpp"

namespace sf {

// Runs jobs [0, count), each of about `cycles`. `make_worker(crew)` returns a worker that spreads a
// job over the crew: one thread if the jobs are many and short, and else the whole team. A job's
// result must not depend on its crew.
template <class MakeWorker>
void share_jobs(const Team& team, Index count, double cycles, MakeWorker make_worker) {
  constexpr double kLongestTask = 3e8;
  const Index threads = team.threads_for(cycles * count);
  const bool divides_well = count >= 4 * threads || count % threads == 0;
  if (cycles < kLongestTask && (divides_well || team.threads_for(cycles) == 1)) {
    const Team alone(1, [] {});
    team.run(count, cycles * count, [&] { return make_worker(alone); });
  } else {
    // As tasks of one thread, so that Ctrl-C is also seen between jobs.
    team.run(count, 0, [&] { return make_worker(team); });
  }
}

}  // namespace sf
