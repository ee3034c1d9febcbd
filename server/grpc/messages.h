#pragma once

#include "engine/engine.h"
#include "outrider/v1/generation.pb.h"
#include "server/request/generation.h"
#include "server/request/served_model.h"

// Translation between the wire's messages and the request path's types.

namespace outrider {

GenerationRequest from_message(const v1::GenerateRequest& message);

// None for a chunk with nothing to say, and several for a long prompt. The chunk's error travels as
// the call's status.
std::vector<v1::GenerateResponse> to_messages(const ReplyChunk& chunk, bool with_prompt_ids);

// Appends `next`, unless `queued` has grown so long that a client might refuse it.
bool merge_responses(v1::GenerateResponse& queued, v1::GenerateResponse& next);

v1::GetServerInfoResponse describe_server(const ServedModel& model, const Engine& engine);

}  // namespace outrider
