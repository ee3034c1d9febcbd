#include "core/cpu/thread_pool.h"

#include <chrono>

namespace outrider {
namespace {

// Loops follow each other within microseconds during a step, much sooner than a sleeper wakes.
constexpr std::chrono::microseconds kSpinTime{200};

template <class T>
void wait_for_change(const std::atomic<T>& value, T old) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (value.load() == old && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
  }
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { work(); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::parallel_for(int count, const std::function<void(int)>& body) {
  if (count <= 1 || workers_.empty()) {
    for (int i = 0; i < count; ++i) body(i);
    return;
  }
  body_ = &body;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = count;
  ++generation_;
  generation_.notify_all();
  drain();
  for (int left = unfinished_; left != 0; left = unfinished_) wait_for_change(unfinished_, left);
}

// A thread reads body_ and count_ only while it holds an index, which keeps that loop alive.
void ThreadPool::drain() {
  int left = unclaimed_;
  while (left > 0) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    (*body_)(count_ - left);
    if (--unfinished_ == 0) unfinished_.notify_one();
    left = unclaimed_;
  }
}

void ThreadPool::work() {
  for (uint32_t seen = generation_; !stopping_; seen = generation_) {
    drain();
    wait_for_change(generation_, seen);
  }
}

}  // namespace outrider
