#include "drivers/team.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace sf {
namespace {

// Starting and joining a thread costs about a quarter of this.
constexpr double kMinCyclesPerThread = 4e5;
constexpr std::chrono::milliseconds kPollInterval{50};

}  // namespace

int Team::threads_for(double cycles) const {
  return int(std::clamp(cycles / kMinCyclesPerThread, 1.0, double(std::max(threads_, 1))));
}

void Team::run(Index count, double cycles, const std::function<Worker()>& make_worker) const {
  using Clock = std::chrono::steady_clock;
  if (count <= 0) return;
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

  const Index helper_count = std::min<Index>(threads_for(cycles), count) - 1;
  std::vector<std::thread> helpers;
  helpers.reserve(helper_count);
  try {
    for (Index i = 0; i < helper_count; ++i) helpers.emplace_back(work, false);
  } catch (const std::system_error&) {
    // The system has no more threads to give; those that started share the tasks.
  }
  work(true);
  for (auto& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace sf
