#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "engine/engine.h"
#include "server/metrics/request_meter.h"
#include "server/request/generation.h"
#include "server/request/reply_builder.h"
#include "server/request/task_queue.h"

namespace outrider {

// One request, from its arrival to its last chunk. Any thread may call it. Once it has ended, it
// touches neither its sink, the metrics nor the engine again.
class OpenRequest : public std::enable_shared_from_this<OpenRequest> {
 public:
  OpenRequest(ChunkSink sink, const RequestMeter& meter) : sink_(std::move(sink)), meter_(meter) {}

  // Submits the request, or throws the refusal. The engine's thread only hands outputs to
  // `delivery`, which must have one thread, and which gives them to `reply` and calls the sink.
  void submit(Request request, std::unique_ptr<ReplyBuilder> reply, Engine& engine,
              TaskQueue& delivery);

  // These end the request and stop its work. Only abort() tells the sink, and withdraw() does not
  // even tell the metrics.
  void withdraw();
  void cancel();
  void abort(const std::exception& cause);

  bool has_ended() const { return ended_; }

 private:
  void deliver(Output output);
  void record(const ReplyChunk& chunk);
  void end();

  std::mutex mutex_;
  std::atomic<bool> ended_ = false;
  ChunkSink sink_;
  RequestMeter meter_;
  std::unique_ptr<ReplyBuilder> reply_;
  Engine* engine_ = nullptr;  // set while the engine works on the request
  RequestHandle handle_ = 0;
};

// An Error as it is, and anything else as kInternal.
Error as_error(const std::exception& exception);

}  // namespace outrider
