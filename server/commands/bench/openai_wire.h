#pragma once

#include <span>
#include <string>

#include "outrider/v1/generation.pb.h"
#include "server/commands/bench/summary.h"

// What the load tester writes to an OpenAI-compatible server, and reads from it.

namespace outrider {

// Bytes as they came.
struct Received {
  double at_s = 0;
  std::string bytes;
};

// For /completions, or with a chat for /chat/completions. It has only the fields that are set.
std::string openai_body(const v1::GenerateRequest& request, const std::string& model);

// Fills in all of `trace` but the time of sending, from a stream of server-sent events.
void read_openai_stream(std::span<const Received> stream, Trace& trace);

// The first id in the reply of /models.
std::string first_model(const std::string& body);

// The message of an error's body, or else the body's start.
std::string error_message(const std::string& body);

}  // namespace outrider
