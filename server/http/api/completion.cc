#include "server/http/api/completion.h"

#include "server/http/api/limits.h"
#include "server/http/api/parts.h"
#include "server/json/parse.h"
#include "server/request/prepare.h"

namespace outrider {
namespace {

// These bound the time for which formatting holds a connection's thread.
constexpr size_t kEventTokens = 64;
constexpr size_t kShortReplyTokens = 2048;  // alternatives included

// How long each reply is sure to be, unless the context ends first.
size_t least_tokens(const GenerationRequest& request) {
  const bool can_stop = !request.ignore_eos || !request.stop.empty() ||
                        !request.stop_token_ids.empty() || request.reasoning_budget ||
                        !request.tools.empty();
  const int most = request.max_tokens.value_or(INT32_MAX);
  return std::max(0, can_stop ? std::min(request.min_tokens, most) : most);
}

}  // namespace

Completion::Completion(ApiContext& context, const ApiEndpoint& endpoint, HttpWake wake)
    : context_(context),
      endpoint_(endpoint),
      wake_(std::move(wake)),
      unread_(context.service.unread_replies(), [this](const Error& cause) {
        context_.formatter.post(as_task([this, cause] { cut_off(cause); }));
      }) {}

void Completion::start(std::string body, std::string header_id) {
  const size_t bytes = body.size();
  try {
    context_.service.text_workers().run(
        bytes, as_task([this, text = std::move(body), id = std::move(header_id),
                        arrival = std::chrono::steady_clock::now()] {
          ApiCall call = read(text, id);
          call.request.arrival = arrival;
          submit(std::move(call));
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

ApiCall Completion::read(std::string_view text, const std::string& header_id) const {
  const ServedModel& model = context_.service.model();
  JsonTree root = parse_json(text, "the body");
  const bool takes_header = !header_id.empty() && root.is_object() && root["request_id"].is_null();
  if (takes_header) root.set("request_id", header_id);
  const JsonField::UnknownMemberHandler on_unknown =
      std::bind_front(&UnknownFields::note, &context_.unknown_fields);
  JsonField body(root, "", &on_unknown);
  ApiCall call = endpoint_.read(body, model);
  body.ignore({"request_id"});
  body.finish();
  call.request.may_share_id = takes_header;
  require(call.request.choices * text.size() <= kMaxRepeatedBodyBytes,
          "n times the size of the body passes the limit of ", kMaxRepeatedBodyBytes, " bytes");
  return call;
}

void Completion::submit(ApiCall call) {
  if (call.answer) {
    HttpPart answer = json_response(*call.answer);
    unread_.add(bytes_as_tokens(answer.body.size()));
    return update([&] { formatted_ = std::move(answer); });
  }
  const GenerationRequest& request = call.request;
  unread_.add(bytes_as_tokens(lasting_bytes(request) + call.repeated_bytes));
  if (!call.stream) least_reply_tokens_ = least_tokens(request);
  context_tokens_ = context_.service.model().config.max_model_len;
  const auto weight = [](int alternatives) {
    return static_cast<size_t>(1 + std::clamp(alternatives, 0, kMaxTopLogprobs));
  };
  format_ = std::move(call.format);
  is_streamed_ = call.stream;
  reply_weight_ = weight(request.alternatives());
  scored_weight_ = request.prompt_logprobs ? weight(*request.prompt_logprobs) : 0;
  echoed_weight_ = call.echoes_prompts ? 1 : 0;
  {
    const std::lock_guard lock(mutex_);  // since unread_.add(), cut_off() may run at any time
    untaken_choices_ = open_choices_ = request.replies();
    backlog_ = ReplyBacklog(open_choices_, is_streamed_ ? kEventTokens : SIZE_MAX);
  }
  Ticket ticket = context_.service.generate(std::move(call.request),
                                            std::bind_front(&Completion::receive, this));
  update([&] {
    ticket_ = std::move(ticket);
    is_submitted_ = true;
    cancel_after_error();
  });
}

void Completion::receive(const ReplyChunk& chunk) {
  const std::lock_guard lock(mutex_);
  if (error_) return;
  backlog_.push(chunk);
  unread_.add(held_tokens(chunk.prompt, chunk.tokens.size()));
  if (chunk.prompt) {
    --untaken_choices_;
    prompt_tokens_ += chunk.prompt->size();
    certain_tokens_ += std::min(least_reply_tokens_, context_tokens_ - chunk.prompt->size());
  }
  if (chunk.summary) --open_choices_;
  if (chunk.error) {
    error_ = as_api_error(*chunk.error);
  } else {
    check_limits();
  }
  cancel_after_error();
  const bool has_news = (is_streamed_ && !backlog_.empty()) || open_choices_ == 0 || error_;
  if (has_news && std::exchange(is_awaited_, false)) wake_();
}

void Completion::check_limits() {
  if (certain_tokens_ * reply_weight_ > kMaxUnsentTokens) {
    error_.emplace(400, concat("the reply would hold more than ", kMaxUnsentTokens,
                               " tokens and alternatives; stream it, or ask for fewer"));
  } else if (backlog_.tokens() * reply_weight_ > kMaxUnsentTokens) {
    error_.emplace(400,
                   concat("more than ", kMaxUnsentTokens,
                          " tokens and alternatives are unsent; stream the reply and read it"));
  } else if (prompt_tokens_ * scored_weight_ > kMaxScoredTokens) {
    error_.emplace(400, concat("the logprobs of the prompts would hold more than ",
                               kMaxScoredTokens, " tokens and alternatives; ask for fewer"));
  } else if (prompt_tokens_ * echoed_weight_ > kMaxEchoedTokens) {
    error_.emplace(400, concat("the reply would repeat more than ", kMaxEchoedTokens,
                               " tokens of the prompts; ask for fewer choices"));
  }
}

// A slow client may not hear of the error for long, and a sink cannot cancel its neighbours.
void Completion::cancel_after_error() {
  if (error_ && is_submitted_) context_.formatter.post(as_task([this] { ticket_.cancel(); }));
}

// The connection is woken even if it is busy writing, since that write may be what holds the
// memory.
void Completion::cut_off(const Error& cause) {
  is_cut_off_ = true;
  const std::lock_guard lock(mutex_);
  if (!error_) error_ = as_api_error(cause);
  backlog_ = ReplyBacklog();
  cancel_after_error();
  wake_();
}

size_t Completion::held_tokens(const SharedTokens& prompt, size_t reply_tokens) const {
  constexpr size_t kEchoedPerHeld = 8;  // an echoed token takes far less than a generated one
  const size_t prompt_tokens = prompt ? prompt->size() : 0;
  return reply_tokens * reply_weight_ + prompt_tokens * scored_weight_ +
         prompt_tokens * echoed_weight_ / kEchoedPerHeld;
}

void Completion::update(const std::function<void()>& change) {
  const std::lock_guard lock(mutex_);
  change();
  if (std::exchange(is_awaited_, false)) wake_();
}

void Completion::abort(const std::exception& cause) {
  const bool is_api_error = dynamic_cast<const ApiError*>(&cause) != nullptr;
  context_.service.metrics().count_refusal(is_api_error ? ErrorCode::kInvalidArgument
                                                        : as_error(cause).code());
  update([&] {
    error_ = as_api_error(cause);
    backlog_ = ReplyBacklog();
    is_formatting_ = false;
  });
}

std::optional<HttpPart> Completion::next() {
  std::unique_lock lock(mutex_);
  if (error_ && is_cut_off_ && !has_begun_) formatted_.reset();
  is_awaited_ = !formatted_;
  if (!formatted_ && !is_formatting_) unread_.remove(std::exchange(tokens_in_flight_, 0));
  if (formatted_) return std::exchange(formatted_, std::nullopt);
  if (error_ && !has_begun_) return error_response(error_->status(), endpoint_.error_body(*error_));
  if (!is_submitted_ || untaken_choices_ > 0 || is_formatting_) return std::nullopt;
  return is_streamed_ ? next_events(std::move(lock)) : next_whole(std::move(lock));
}

std::optional<HttpPart> Completion::next_events(std::unique_lock<std::mutex> lock) {
  if (backlog_.empty()) {
    return error_ ? std::optional(HttpPart{.body = format_->error_events(*error_)}) : std::nullopt;
  }
  const auto delta = std::make_shared<const ChoiceDelta>(backlog_.pop());
  tokens_in_flight_ = held_tokens(delta->prompt, delta->tokens.size());
  const bool is_first = !std::exchange(has_begun_, true);
  const bool is_last = backlog_.empty() && open_choices_ == 0;
  const size_t tokens =
      delta->prompt ? delta->prompt->size() * (scored_weight_ + echoed_weight_) : 0;
  return format(std::move(lock), tokens, [this, delta, is_first, is_last] {
    HttpPart part = is_first ? event_stream() : HttpPart();
    part.body = format_->events(*delta);
    if (is_last) part.body += format_->closing_events();
    part.is_last = is_last;
    return part;
  });
}

std::optional<HttpPart> Completion::next_whole(std::unique_lock<std::mutex> lock) {
  if (open_choices_ > 0) return std::nullopt;
  const size_t tokens =
      backlog_.tokens() * reply_weight_ + prompt_tokens_ * (scored_weight_ + echoed_weight_);
  const auto finished = std::make_shared<ReplyBacklog>(std::exchange(backlog_, ReplyBacklog()));
  return format(std::move(lock), tokens, [this, finished] {
    const JsonTree reply = format_->whole(std::move(*finished));
    return json_response(reply);
  });
}

std::optional<HttpPart> Completion::format(std::unique_lock<std::mutex> lock, size_t tokens,
                                           std::function<HttpPart()> write) {
  const bool is_long = tokens > kShortReplyTokens;
  is_awaited_ = is_formatting_ = is_long;
  lock.unlock();
  if (!is_long) return write();
  context_.formatter.post(as_task([this, write = std::move(write)] {
    HttpPart part = write();
    update([&] {
      formatted_ = std::move(part);
      is_formatting_ = false;
    });
  }));
  return std::nullopt;
}

}  // namespace outrider
