#include "server/commands/bench/openai_wire.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace outrider {
namespace {

using Json = nlohmann::json;

Json parse_body(std::string_view text) {
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

// Null if any step of the path is missing.
Json member_at(const Json& root, const char* path) {
  const Json::json_pointer pointer(path);
  return root.contains(pointer) ? root[pointer] : Json();
}

template <class T>
Json list_of(const T& repeated) {
  return std::vector(repeated.begin(), repeated.end());
}

void add_sampling(const v1::Sampling& sampling, Json& body) {
  body["seed"] = sampling.seed();
  if (sampling.has_temperature()) body["temperature"] = sampling.temperature();
  if (sampling.has_top_k()) body["top_k"] = sampling.top_k();
  if (sampling.has_top_p()) body["top_p"] = sampling.top_p();
  if (sampling.has_min_p()) body["min_p"] = sampling.min_p();
  if (sampling.has_repetition_penalty()) body["repetition_penalty"] = sampling.repetition_penalty();
  if (sampling.has_presence_penalty()) body["presence_penalty"] = sampling.presence_penalty();
  if (sampling.has_frequency_penalty()) body["frequency_penalty"] = sampling.frequency_penalty();
  for (const auto& entry : sampling.logit_bias()) {
    body["logit_bias"][std::to_string(entry.first)] = entry.second;
  }
}

void add_stopping(const v1::Stopping& stopping, Json& body) {
  body["max_tokens"] = stopping.max_tokens();
  if (stopping.min_tokens() > 0) body["min_tokens"] = stopping.min_tokens();
  if (stopping.ignore_eos()) body["ignore_eos"] = true;
  if (!stopping.stop().empty()) body["stop"] = list_of(stopping.stop());
  if (stopping.stop_token_ids_size() > 0)
    body["stop_token_ids"] = list_of(stopping.stop_token_ids());
}

// What a choice adds to the reply. An event that only names the role adds nothing.
std::string output_of(const Json& choice) {
  for (const char* path :
       {"/text", "/delta/content", "/delta/reasoning", "/delta/reasoning_content"}) {
    const Json text = member_at(choice, path);
    if (text.is_string() && !text.get_ref<const std::string&>().empty()) return text;
  }
  return "";
}

class StreamReader {
 public:
  explicit StreamReader(Trace& trace) : trace_(trace) {}

  void read(const Received& part) {
    unread_ += part.bytes;
    size_t start = 0;
    for (size_t end = 0; (end = unread_.find('\n', start)) != std::string::npos; start = end + 1) {
      const std::string_view line = std::string_view(unread_).substr(start, end - start);
      constexpr std::string_view kData = "data:";
      if (line.starts_with(kData)) read_event(line.substr(kData.size()), part.at_s);
    }
    unread_.erase(0, start);
  }

  // Events do not say how many tokens they hold. The first counts as one, and the others share the
  // rest evenly.
  void finish() {
    require(reply_tokens_ > 0, "the stream gave no usage, so its tokens cannot be counted");
    std::vector<Arrival>& arrivals = trace_.arrivals;
    if (arrivals.empty()) arrivals.push_back({.at_s = last_event_s_});  // tokens without text
    const int64_t later_events = std::ssize(arrivals) - 1;
    const int64_t later_tokens = reply_tokens_ - 1;
    arrivals.front().tokens = later_events == 0 ? reply_tokens_ : 1;
    for (int64_t i = 1; i <= later_events; ++i) {
      arrivals[i].tokens =
          static_cast<int>(later_tokens * i / later_events - later_tokens * (i - 1) / later_events);
    }
  }

 private:
  void read_event(std::string_view data, double at_s) {
    const Json event = parse_body(data);
    if (!event.is_object()) return;  // [DONE]
    if (event.contains("error")) fail(ErrorCode::kUnavailable, error_message(std::string(data)));
    last_event_s_ = at_s;
    if (const std::string output = output_of(member_at(event, "/choices/0")); !output.empty()) {
      trace_.text += output;
      if (trace_.arrivals.empty() || trace_.arrivals.back().at_s < at_s) {
        trace_.arrivals.push_back({.at_s = at_s});
      }
    }
    const auto read_count = [&](const char* path, int& count) {
      if (const Json value = member_at(event, path); value.is_number_integer()) count = value;
    };
    read_count("/usage/completion_tokens", reply_tokens_);
    read_count("/usage/prompt_tokens", trace_.prompt_tokens);
    read_count("/usage/prompt_tokens_details/cached_tokens", trace_.cached_tokens);
  }

  Trace& trace_;
  std::string unread_;
  double last_event_s_ = 0;
  int reply_tokens_ = 0;
};

}  // namespace

std::string openai_body(const v1::GenerateRequest& request, const std::string& model) {
  Json body = {{"model", model}, {"stream", true}, {"stream_options", {{"include_usage", true}}}};
  if (request.has_prompt()) body["prompt"] = request.prompt();
  if (request.has_tokens()) body["prompt"] = list_of(request.tokens().ids());
  for (const v1::ChatMessage& message : request.chat().messages()) {
    body["messages"].push_back({{"role", message.role()}, {"content", message.content()}});
  }
  if (!request.cache_salt().empty()) body["cache_salt"] = request.cache_salt();
  add_sampling(request.sampling(), body);
  add_stopping(request.stopping(), body);
  return body.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void read_openai_stream(std::span<const Received> stream, Trace& trace) {
  StreamReader reader(trace);
  for (const Received& part : stream) reader.read(part);
  reader.finish();
}

std::string first_model(const std::string& body) {
  const Json id = member_at(parse_body(body), "/data/0/id");
  require(id.is_string(), "the server lists no model; name one with --model");
  return id;
}

std::string error_message(const std::string& body) {
  constexpr size_t kExcerptBytes = 300;
  const Json message = member_at(parse_body(body), "/error/message");
  return message.is_string() ? message.get<std::string>() : body.substr(0, kExcerptBytes);
}

}  // namespace outrider
