#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace outrider {

// Runs loops on a fixed set of threads, the caller's among them. Which thread takes which index
// varies, so an index's result must depend on nothing but the index.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Returns when body(0) ... body(count - 1) have all run. The body must not throw or nest.
  void parallel_for(int count, const std::function<void(int)>& body);

 private:
  void work();
  void drain();

  const std::function<void(int)>* body_ = nullptr;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<uint32_t> generation_ = 0;  // counts loops; idle workers sleep on it
  std::atomic<bool> stopping_ = false;
  int count_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace outrider
