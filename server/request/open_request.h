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

// One reply, from its arrival to its last chunk. Any thread may call it. Once it has ended, it
// touches neither its sink, the metrics nor the engine again.
class OpenRequest : public std::enable_shared_from_this<OpenRequest> {
 public:
  OpenRequest(int index, ChunkSink sink, const RequestMeter& meter)
      : index_(index), sink_(std::move(sink)), meter_(meter) {}

  // Submits the request, or throws the refusal. The engine's thread only hands outputs to
  // `delivery`, which must have one thread, and which gives them to `reply` and calls the sink.
  void submit(Request request, SharedTokens prompt, std::unique_ptr<ReplyBuilder> reply,
              Engine& engine, TaskQueue& delivery);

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

  const int index_;
  std::mutex mutex_;
  std::atomic<bool> ended_ = false;
  ChunkSink sink_;
  RequestMeter meter_;
  std::unique_ptr<ReplyBuilder> reply_;
  Engine* engine_ = nullptr;  // set while the engine works on the request
  RequestHandle handle_ = 0;
};

// An Error as it is, and anything else as kInternal.
RequestError as_error(const std::exception& exception);

}  // namespace outrider
