#pragma once

// The path of a request, whatever its protocol:
//   1. generate() registers an OpenRequest for each reply (prompts times n).
//   2. A text worker validates it, renders the chat template and tokenizes (prepare.h).
//   3. If it has a grammar, a grammar worker waits for that to compile.
//   4. The engine gets a Request for each reply.
//   5. A delivery thread turns the engine's outputs into chunks (reply_builder.h) for the sink.

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "server/metrics/metrics.h"
#include "server/request/generation.h"
#include "server/request/grammar_workers.h"
#include "server/request/open_request.h"
#include "server/request/served_model.h"
#include "server/request/text_workers.h"
#include "server/request/unread_replies.h"

namespace outrider {

// A front end holds this until it has sent the replies. Dropping it cancels them.
class Ticket {
 public:
  void cancel() const {
    for (const auto& reply : replies_) reply->cancel();
  }

 private:
  friend class RequestService;
  using Hold = std::unique_ptr<OpenRequest, std::function<void(OpenRequest*)>>;

  std::vector<Hold> replies_;
};

// The request path that every front end shares. It exists before the model has loaded, so that the
// ports can open early, and it must outlive its tickets. Any thread may call it.
class RequestService {
 public:
  // Starts to take requests. Called once. `rank_command`, as in EngineHooks, compiles grammars.
  void open(ServedModel model, std::unique_ptr<Engine> engine,
            std::vector<std::string> rank_command = {});
  // Refuses new requests with kUnavailable and this reason. Open ones go on.
  void close(const std::string& reason);
  // Whether every ticket was dropped within `patience`.
  bool wait_until_idle(std::chrono::milliseconds patience);
  void abort_all(const Error& cause);

  // The one way in. Every outcome goes to the sink, a refusal perhaps before this returns. Either
  // the engine takes all the replies, or one has an error and the others say no more.
  Ticket generate(GenerationRequest request, const ChunkSink& sink);

  // These throw kUnavailable unless the service is open.
  const ServedModel& model() const;
  const Engine& engine() const;

  Metrics& metrics() { return metrics_; }
  TextWorkers& text_workers() { return text_workers_; }
  UnreadReplies& unread_replies() { return unread_replies_; }

 private:
  using Registry = std::multimap<std::string, std::shared_ptr<OpenRequest>>;  // by request_id

  struct Arrival;

  void require_open() const;
  Ticket::Hold admit(const std::string& request_id, const std::shared_ptr<OpenRequest>& reply,
                     bool shares_id);
  void prepare(const std::shared_ptr<Arrival>& arrival);
  void submit(Arrival& arrival);

  mutable std::mutex mutex_;
  std::condition_variable idle_;
  std::string closed_because_ = "the server is starting";  // empty while open
  Registry tickets_;
  UnreadReplies unread_replies_;
  std::atomic<size_t> admitted_ = 0;
  // Destroyed from the bottom up: the engine's sinks use the queues, and their tasks the model.
  Metrics metrics_;
  ServedModel model_;
  std::array<TaskQueue, 4> deliveries_;
  std::unique_ptr<GrammarWorkers> grammar_workers_;  // if the model has a tokenizer
  TextWorkers text_workers_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace outrider
