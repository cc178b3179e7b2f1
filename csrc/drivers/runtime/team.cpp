#include "drivers/runtime/team.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

namespace sf {
namespace {

// Starting and joining a thread costs about a quarter of this.
constexpr double kMinCyclesPerThread = 4e5;
constexpr std::chrono::milliseconds kPollInterval{50};

using Clock = std::chrono::steady_clock;

thread_local Clock::duration shared_time{};

// Runs `work(false)` on `count` more threads and `work(polls)` on this one. Threads start one
// another, so that many take no longer to start than a few.
template <class Work>
void fan_out(Index count, bool polls, const Work& work) {
  std::thread helpers[16];
  try {
    for (std::thread* helper = helpers; count > 0; count /= 2) {
      *helper++ = std::thread([&work, others = (count - 1) / 2] { fan_out(others, false, work); });
    }
  } catch (const std::exception&) {
    // The system has no more threads to give; those that started share the tasks.
  }
  work(polls);
  for (std::thread& helper : helpers) {
    if (helper.joinable()) helper.join();
  }
}

}  // namespace

double shared_seconds() { return std::chrono::duration<double>(shared_time).count(); }

int Team::threads_for(double cycles) const {
  return int(
      std::clamp(cycles / kMinCyclesPerThread, 1.0, double(std::clamp(threads_, 1, 1 << 15))));
}

void Team::run(Index count, double cycles, const std::function<Worker()>& make_worker) const {
  if (count <= 0) return;
  const auto start = Clock::now();
  const Clock::duration earlier = shared_time;
  std::atomic<Index> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;

  const auto work = [&](bool polls) {
    try {
      const Worker worker = make_worker();
      for (Index task; !failed && (task = next++) < count;) {
        worker(task);
        if (polls && Clock::now() - last_poll_ > kPollInterval) {
          poll_();
          last_poll_ = Clock::now();
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };

  fan_out(std::min<Index>(threads_for(cycles), count) - 1, true, work);
  if (count > 1 && cycles >= 2 * kMinCyclesPerThread)
    shared_time = earlier + (Clock::now() - start);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace sf
