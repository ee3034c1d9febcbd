#include "server/request/request_service.h"

#include <algorithm>
#include <vector>

#include "server/request/prepare.h"

namespace outrider {

// A request on its way to the engine. One thread at a time works on it.
struct RequestService::Arrival {
  // After a failure, the first reply that the engine has not taken tells the cause.
  template <class Work>
  void attempt(const Work& work) {
    try {
      work();
    } catch (const std::exception& cause) {
      const auto& failed = replies[submitted];
      for (const auto& reply : replies) {
        if (reply != failed) reply->withdraw();
      }
      failed->abort(cause);
    }
  }

  bool has_ended() const { return replies.back()->has_ended(); }

  GenerationRequest request;
  std::vector<std::shared_ptr<OpenRequest>> replies;
  Engine* engine = nullptr;
  PreparedRequest prepared;
  int submitted = 0;
};

void RequestService::open(ServedModel model, std::unique_ptr<Engine> engine,
                          std::vector<std::string> rank_command) {
  const std::lock_guard lock(mutex_);
  model_ = std::move(model);
  engine_ = std::move(engine);
  if (model_.tokenizer) {
    grammar_workers_ = std::make_unique<GrammarWorkers>(*model_.tokenizer, model_.config.vocab_size,
                                                        std::move(rank_command));
  }
  closed_because_.clear();
  metrics_.attach(model_.name, model_.config, *engine_);
  metrics_.set_ready(true);
}

void RequestService::close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  closed_because_ = reason;
  metrics_.set_ready(false);
}

bool RequestService::wait_until_idle(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return idle_.wait_for(lock, patience, [this] { return tickets_.empty(); });
}

void RequestService::abort_all(const Error& cause) {
  std::unique_lock lock(mutex_);
  const Registry open = tickets_;
  lock.unlock();
  for (const auto& [id, request] : open) request->abort(cause);
}

Ticket RequestService::generate(GenerationRequest request, const ChunkSink& sink) {
  const auto arrival = std::make_shared<Arrival>(Arrival{.request = std::move(request)});
  const GenerationRequest& asked = arrival->request;
  for (int i = 0; i < asked.replies(); ++i) {
    arrival->replies.push_back(std::make_shared<OpenRequest>(
        i, sink, RequestMeter(metrics_, asked.arrival, asked.request_id)));
  }
  Ticket ticket;
  arrival->attempt([&] {
    for (const auto& reply : arrival->replies) {
      ticket.replies_.push_back(
          admit(asked.request_id, reply, asked.may_share_id || !ticket.replies_.empty()));
    }
    arrival->engine = engine_.get();
    text_workers_.run(text_bytes(asked),
                      [this, arrival] { arrival->attempt([&] { prepare(arrival); }); });
  });
  return ticket;
}

void RequestService::prepare(const std::shared_ptr<Arrival>& arrival) {
  if (arrival->has_ended()) return;
  arrival->prepared = prepare_request(arrival->request, model_);
  const std::optional<RequestGrammar> constraint = std::move(arrival->prepared.constraint);
  if (!constraint) return submit(*arrival);
  // A grammar may take long, and the text is no longer needed.
  arrival->request = {.choices = arrival->request.choices,
                      .stop = std::move(arrival->request.stop)};
  const auto submit_with = [this, arrival](const GrammarWorkers::Result& compiled) {
    arrival->attempt([&] {
      const std::shared_ptr<const Grammar> grammar = compiled();
      for (Request& prompt : arrival->prepared.prompts) prompt.grammar = grammar;
      submit(*arrival);
    });
  };
  grammar_workers_->run(*constraint, std::bind_front(&Arrival::has_ended, arrival), submit_with);
}

void RequestService::submit(Arrival& arrival) {
  const GenerationRequest& asked = arrival.request;
  const PreparedRequest& prepared = arrival.prepared;
  for (const Request& prompt : prepared.prompts) {
    const auto tokens = std::make_shared<const std::vector<TokenId>>(prompt.prompt);
    for (int choice = 0; choice < asked.choices; ++choice, ++arrival.submitted) {
      Request request = prompt;
      request.sampling.choice = choice;
      request.sibling_index = arrival.submitted;
      auto builder = std::make_unique<ReplyBuilder>(request, asked.stop, model_.tokenizer.get(),
                                                    prepared.syntax);
      arrival.replies[arrival.submitted]->submit(std::move(request), tokens, std::move(builder),
                                                 *arrival.engine,
                                                 deliveries_[admitted_++ % deliveries_.size()]);
    }
  }
}

const ServedModel& RequestService::model() const {
  const std::lock_guard lock(mutex_);
  require_open();
  return model_;
}

const Engine& RequestService::engine() const {
  const std::lock_guard lock(mutex_);
  require_open();
  return *engine_;
}

void RequestService::require_open() const {
  if (!closed_because_.empty()) fail(ErrorCode::kUnavailable, closed_because_);
}

Ticket::Hold RequestService::admit(const std::string& request_id,
                                   const std::shared_ptr<OpenRequest>& reply, bool shares_id) {
  const std::lock_guard lock(mutex_);
  require_open();
  if (!request_id.empty() && !shares_id) {
    const auto [first, last] = tickets_.equal_range(request_id);
    require(std::all_of(first, last, [](const auto& other) { return other.second->has_ended(); }),
            "request_id is already that of an open request");
  }
  const auto entry = tickets_.emplace(request_id, reply);
  return {reply.get(), [this, entry](OpenRequest* dropped) {
            dropped->cancel();
            Registry::node_type erased;  // dies after the lock: its sink may own other tickets
            const std::lock_guard erasing(mutex_);
            erased = tickets_.extract(entry);
            if (tickets_.empty()) idle_.notify_all();
          }};
}

}  // namespace outrider
