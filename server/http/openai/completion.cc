#include "server/http/openai/completion.h"

#include "server/http/openai/limits.h"
#include "server/http/openai/responses.h"

namespace outrider {
namespace {

// These bound the time for which formatting holds a connection's thread.
constexpr size_t kEventTokens = 64;
constexpr size_t kShortReplyTokens = 2048;  // alternatives included

}  // namespace

void Completion::start(CompletionKind kind, std::string body) {
  const size_t bytes = body.size();
  try {
    service_.text_workers().run(
        bytes,
        as_task([this, kind, text = std::move(body), arrival = std::chrono::steady_clock::now()] {
          CompletionRequest request = read_completion_request(kind, text, service_.model().name);
          request.shared.arrival = arrival;
          submit(std::move(request));
        }));
  } catch (const std::exception& cause) {
    abort(cause);
  }
}

// The task never throws, and does nothing if the client has gone by its turn.
std::function<void()> Completion::as_task(std::function<void()> work) {
  return [weak = weak_from_this(), work = std::move(work)] {
    const std::shared_ptr<Completion> self = weak.lock();
    try {
      if (self) work();
    } catch (const std::exception& cause) {
      self->abort(cause);
    }
  };
}

void Completion::submit(CompletionRequest request) {
  const ServedModel& model = service_.model();
  const int choices = static_cast<int>(request.prompts.size()) * request.choices_per_prompt;
  options_ = request.reply;
  backlog_ = ReplyBacklog(choices, options_.stream ? kEventTokens : SIZE_MAX);
  open_choices_ = choices;
  const auto prepare = [&] {
    std::vector<Request> prompts;
    for (Prompt& prompt : request.prompts) {
      request.shared.prompt = std::move(prompt);
      prompts.push_back(make_engine_request(request.shared, model));
    }
    format_ = std::make_unique<ReplyFormat>(options_, prompts, request.choices_per_prompt, model);
    return prompts;
  };
  tickets_ = service_.generate_choices(request.shared, choices, prepare,
                                       std::bind_front(&Completion::receive, this));
  update([this] { is_submitted_ = true; });
}

void Completion::receive(int index, const ReplyChunk& chunk) {
  std::unique_lock lock(mutex_);
  if (error_) return;
  if (!chunk.tokens.empty() || chunk.summary) backlog_.push(index, chunk);
  if (chunk.summary) --open_choices_;
  if (chunk.error) {
    error_ = as_api_error(*chunk.error);
  } else if (unsent_tokens() > kMaxUnsentTokens) {
    error_.emplace(400,
                   concat("more than ", kMaxUnsentTokens,
                          " tokens and alternatives are unsent; stream the reply and read it"));
  }
  // A slow client may not hear of the error for long, and a sink cannot cancel its neighbours.
  if (error_ && is_submitted_) {
    formatter_.post(as_task([this] {
      for (const Ticket& ticket : tickets_) ticket->cancel();
    }));
  }
  const bool has_news = options_.stream || open_choices_ == 0 || error_;
  if (has_news && std::exchange(is_awaited_, false)) wake_();
}

void Completion::update(const std::function<void()>& change) {
  const std::lock_guard lock(mutex_);
  change();
  if (std::exchange(is_awaited_, false)) wake_();
}

void Completion::abort(const std::exception& cause) {
  const bool is_api_error = dynamic_cast<const ApiError*>(&cause) != nullptr;
  service_.metrics().count_refusal(is_api_error ? ErrorCode::kInvalidArgument
                                                : as_error(cause).code());
  update([&] { error_ = as_api_error(cause); });
}

std::optional<HttpPart> Completion::next() {
  std::unique_lock lock(mutex_);
  is_awaited_ = true;
  if (error_ && !has_begun_) return error_response(*error_);
  if (!is_submitted_) return std::nullopt;
  return options_.stream ? next_events(std::move(lock)) : next_whole(std::move(lock));
}

std::optional<HttpPart> Completion::next_events(std::unique_lock<std::mutex> lock) {
  if (backlog_.empty() && !error_) return std::nullopt;
  is_awaited_ = false;
  if (backlog_.empty() && error_) return HttpPart{.body = error_event(*error_) + kLastEvent};
  const ChoiceDelta delta = backlog_.pop();
  const bool is_last = backlog_.empty() && open_choices_ == 0;
  lock.unlock();

  HttpPart part = std::exchange(has_begun_, true) ? HttpPart() : event_stream();
  part.body = format_->event(delta);
  if (is_last) part.body += format_->closing_events();
  part.is_last = is_last;
  return part;
}

std::optional<HttpPart> Completion::next_whole(std::unique_lock<std::mutex> lock) {
  if (whole_response_) return std::move(whole_response_);
  if (open_choices_ > 0 || backlog_.empty()) return std::nullopt;
  if (unsent_tokens() <= kShortReplyTokens) return format_->whole_response(std::move(backlog_));
  const auto finished = std::make_shared<ReplyBacklog>(std::exchange(backlog_, ReplyBacklog()));
  lock.unlock();

  formatter_.post(as_task([this, finished] {
    HttpPart response = format_->whole_response(std::move(*finished));
    update([&] { whole_response_ = std::move(response); });
  }));
  return std::nullopt;
}

}  // namespace outrider
