// Fork and join on std::thread. No pool outlives a call, so a forked process inherits nothing and
// callers on several threads share nothing.
#pragma once

#include <chrono>
#include <functional>

#include "kernels/isa.hpp"

namespace sf {

// The time that this thread has spent in runs which more threads could have shared. The rest of a
// call is its serial part.
double shared_seconds();

class Team {
 public:
  using Worker = std::function<void(Index task)>;

  // `poll` runs on the calling thread between tasks, a few times a second; it throws to cancel.
  Team(int threads, std::function<void()> poll) : threads_(threads), poll_(std::move(poll)) {}

  // The number of threads worth starting for work of about `cycles` on one core.
  int threads_for(double cycles) const;

  // Runs tasks [0, count). Each thread calls `make_worker` once, so a worker can own its scratch
  // memory. Tasks should take well under a second. The first exception ends the run and is
  // rethrown.
  void run(Index count, double cycles, const std::function<Worker()>& make_worker) const;

  // The same, for tasks that need no scratch memory.
  void for_each(Index count, double cycles, const Worker& task) const {
    run(count, cycles, [&] { return std::cref(task); });
  }

 private:
  int threads_;
  std::function<void()> poll_;
  // Kept between runs, since a long call may be made of many short ones.
  mutable std::chrono::steady_clock::time_point last_poll_ = std::chrono::steady_clock::now();
};

}  // namespace sf
