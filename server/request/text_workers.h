#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

#include "server/request/task_queue.h"

namespace outrider {

// Runs work whose time grows with the size of a text, so that it holds up neither the caller's
// thread nor much smaller texts.
class TextWorkers {
 public:
  // A short text is done at once, on this thread. The task must not throw. Throws
  // kResourceExhausted when too much text is waiting already.
  void run(size_t bytes, std::function<void()> task);

 private:
  std::atomic<size_t> waiting_bytes_ = 0;
  TaskQueue long_texts_{2};
  TaskQueue huge_texts_{1};
};

}  // namespace outrider
