#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <set>

#include "engine/engine.h"

namespace outrider {

// Long enough for a loaded machine. Only a failing test waits this long.
inline constexpr std::chrono::seconds kPatience(20);

// An engine whose outputs the test writes, from the test's thread. Handles count from 0.
class FakeEngine final : public Engine {
 public:
  RequestHandle submit(Request request, OutputSink sink) override {
    const std::lock_guard lock(mutex_);
    // A copy would share its message by a count inside libstdc++, which TSan does not see.
    if (refusal_) throw Error(refusal_->code(), refusal_->what());
    submitted_.push_back({std::move(request), std::move(sink)});
    changed_.notify_all();
    return submitted_.size() - 1;
  }

  void cancel(RequestHandle handle) override {
    const std::lock_guard lock(mutex_);
    cancelled_.insert(handle);
    changed_.notify_all();
  }

  EngineInfo info() const override { return {.device_name = "abacus", .kv_cache_tokens = 4096}; }
  EngineLoad load() const override {
    return {.running = 3,
            .waiting = 2,
            .kv_tokens_in_use = 160,
            .preemptions = 1,
            .prefix_queried_tokens = 900,
            .prefix_hit_tokens = 640,
            .draft_length = 5};
  }

  void refuse_with(const Error& error) {
    const std::lock_guard lock(mutex_);
    refusal_ = error;
  }

  // These three wait for the submission or the cancellation.
  const Request& request(RequestHandle handle) { return wait_for(handle).request; }
  void emit(RequestHandle handle, Output output) { wait_for(handle).sink(std::move(output)); }
  bool was_cancelled(RequestHandle handle) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, kPatience, [&] { return cancelled_.contains(handle); });
  }

 private:
  struct Submission {
    Request request;
    OutputSink sink;
  };

  Submission& wait_for(RequestHandle handle) {
    std::unique_lock lock(mutex_);
    ensure(changed_.wait_for(lock, kPatience, [&] { return handle < submitted_.size(); }),
           "request ", handle, " never reached the engine");
    return submitted_[handle];
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Submission> submitted_;
  std::set<RequestHandle> cancelled_;
  std::optional<Error> refusal_;
};

}  // namespace outrider
