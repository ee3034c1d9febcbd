#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace outrider {

// Starts tasks in the order posted, on threads of its own. Destruction runs those that remain.
class TaskQueue {
 public:
  TaskQueue() : TaskQueue(1) {}
  explicit TaskQueue(int threads);

  // The task must not throw.
  void post(std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace outrider
