#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/api/backlog.h"
#include "server/http/api/errors.h"
#include "server/json/field.h"
#include "server/request/served_model.h"

// What an API supplies for each of its POST routes: a reader of requests and a writer of replies.

namespace outrider {

// Writes the replies to one request. One thread at a time calls it.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  // A stream is the events of each delta, in order, and then the closing events or those of an
  // error. An error before the first delta is a plain response.
  virtual std::string events(const ChoiceDelta& delta) = 0;
  virtual std::string closing_events() = 0;
  virtual std::string error_events(const ApiError& error) = 0;

  // Otherwise each choice is one delta.
  virtual JsonTree whole(ReplyBacklog backlog) = 0;
};

struct ApiCall {
  GenerationRequest request;
  bool stream = false;
  bool echoes_prompts = false;  // as text or as ids
  size_t repeated_bytes = 0;    // of the request, which the format keeps for the reply
  std::unique_ptr<ReplyFormat> format;
  std::optional<JsonTree> answer;  // instead of the above, where nothing is generated
};

struct ApiEndpoint {
  std::string_view path;
  // Checks the body's form, and leaves the ranges to the request path. It may take long, and does
  // not finish() the body.
  ApiCall (*read)(JsonField& body, const ServedModel& model);
  JsonTree (*error_body)(const ApiError& error);
};

}  // namespace outrider
