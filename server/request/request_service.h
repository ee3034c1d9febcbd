#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engine/engine.h"
#include "server/metrics/metrics.h"
#include "server/request/generation.h"
#include "server/request/open_request.h"
#include "server/request/served_model.h"
#include "server/request/text_workers.h"

namespace outrider {

// A front end holds this until it has sent the reply. Dropping it cancels the request.
using Ticket = std::unique_ptr<OpenRequest, std::function<void(OpenRequest*)>>;

// The request path that every front end shares. It exists before the model has loaded, so that
// they can listen early, and it must outlive its tickets. Any thread may call it.
class RequestService {
 public:
  // Starts to take requests. Called once.
  void open(ServedModel model, std::unique_ptr<Engine> engine);
  // Refuses new requests with kUnavailable and this reason. Open ones go on.
  void close(const std::string& reason);
  // Whether every ticket was dropped within `patience`.
  bool wait_until_idle(std::chrono::milliseconds patience);
  void abort_all(const Error& cause);

  // Every outcome goes to the sink, a refusal perhaps before this returns.
  Ticket generate(GenerationRequest request, ChunkSink sink);

  // Several replies under one request_id, prepared on the caller's thread once they are admitted.
  // `prepare` gives make_engine_request() of each prompt, and those share out the replies equally,
  // in order. When this returns, the engine has taken them all or the sink has had an error.
  std::vector<Ticket> generate_choices(const GenerationRequest& request, int replies,
                                       const std::function<std::vector<Request>()>& prepare,
                                       const std::function<void(int, const ReplyChunk&)>& sink);

  // These throw kUnavailable unless the service is open.
  const ServedModel& model() const;
  const Engine& engine() const;

  Metrics& metrics() { return metrics_; }
  TextWorkers& text_workers() { return text_workers_; }

 private:
  using Registry = std::multimap<std::string, std::shared_ptr<OpenRequest>>;  // by request_id

  void require_open() const;
  Ticket admit(const std::string& request_id, const std::shared_ptr<OpenRequest>& request,
               bool shares_id = false);
  void submit(OpenRequest& open, Request prepared, const std::vector<std::string>& stops,
              Engine& engine);

  mutable std::mutex mutex_;
  std::condition_variable idle_;
  std::string closed_because_ = "the server is starting";  // empty while open
  Registry tickets_;
  std::atomic<size_t> admitted_ = 0;
  // Destroyed from the bottom up: the engine's sinks use the queues, and their tasks the model.
  Metrics metrics_;
  ServedModel model_;
  std::array<TaskQueue, 4> deliveries_;
  TextWorkers text_workers_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace outrider
