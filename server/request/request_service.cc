#include "server/request/request_service.h"

#include <algorithm>
#include <vector>

namespace outrider {

void RequestService::open(ServedModel model, std::unique_ptr<Engine> engine) {
  const std::lock_guard lock(mutex_);
  model_ = std::move(model);
  engine_ = std::move(engine);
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

Ticket RequestService::generate(GenerationRequest request, ChunkSink sink) {
  const auto open =
      std::make_shared<OpenRequest>(std::move(sink), RequestMeter(metrics_, request.arrival));
  Ticket ticket(open.get(), [open](OpenRequest*) {});  // stands if the request is refused
  try {
    ticket = admit(request.request_id, open);
    const size_t bytes = text_bytes(request);
    text_workers_.run(bytes, [this, open, &engine = *engine_, asked = std::move(request)] {
      try {
        if (open->has_ended()) return;
        submit(*open, make_engine_request(asked, model_), asked.stop, engine);
      } catch (const std::exception& cause) {
        open->abort(cause);
      }
    });
  } catch (const std::exception& cause) {
    open->abort(cause);
  }
  return ticket;
}

std::vector<Ticket> RequestService::generate_choices(
    const GenerationRequest& request, int replies,
    const std::function<std::vector<Request>()>& prepare,
    const std::function<void(int, const ReplyChunk&)>& sink) {
  std::vector<std::shared_ptr<OpenRequest>> opened(replies);
  for (int i = 0; i < replies; ++i) {
    opened[i] = std::make_shared<OpenRequest>(std::bind_front(sink, i),
                                              RequestMeter(metrics_, request.arrival));
  }
  std::vector<Ticket> tickets;
  int next = 0;
  try {
    for (const auto& open : opened) {
      tickets.push_back(admit(request.request_id, open, /*shares_id=*/!tickets.empty()));
    }
    Engine& engine = *engine_;
    const std::vector<Request> prompts = prepare();
    const int choices = replies / static_cast<int>(prompts.size());
    for (; next < replies; ++next) {
      Request choice = prompts[next / choices];
      choice.sampling.choice = next % choices;
      submit(*opened[next], std::move(choice), request.stop, engine);
    }
  } catch (const std::exception& cause) {
    opened[next]->abort(cause);
    while (++next < replies) opened[next]->withdraw();
  }
  return tickets;
}

void RequestService::submit(OpenRequest& open, Request prepared,
                            const std::vector<std::string>& stops, Engine& engine) {
  auto reply = std::make_unique<ReplyBuilder>(prepared, stops, model_.tokenizer.get());
  open.submit(std::move(prepared), std::move(reply), engine,
              deliveries_[admitted_++ % deliveries_.size()]);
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

Ticket RequestService::admit(const std::string& request_id,
                             const std::shared_ptr<OpenRequest>& request, bool shares_id) {
  const std::lock_guard lock(mutex_);
  require_open();
  if (!request_id.empty() && !shares_id) {
    const auto [first, last] = tickets_.equal_range(request_id);
    require(std::all_of(first, last, [](const auto& other) { return other.second->has_ended(); }),
            "request_id is already that of an open request");
  }
  const auto entry = tickets_.emplace(request_id, request);
  return {request.get(), [this, entry](OpenRequest* dropped) {
            dropped->cancel();
            Registry::node_type erased;  // dies after the lock: its sink may own other tickets
            const std::lock_guard erasing(mutex_);
            erased = tickets_.extract(entry);
            if (tickets_.empty()) idle_.notify_all();
          }};
}

}  // namespace outrider
