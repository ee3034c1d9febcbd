#pragma once

#include "tests/engine/support/rig.h"

namespace outrider {

// Generates replies, scores each prompt plus its reply, and fails the test unless the scores have
// the bits of the replies' own logprobs: whole, in chunks, among other requests and preempted. This
// holds only if no op has one arithmetic for decoding and another for prefill, so every kind of
// block should pass it. `options` may name any model, with or without a drafter. It needs 256 ids
// and a context of 160 tokens.
void check_scoring(Device& device, Communicator& communicator, const EngineOptions& options);

}  // namespace outrider
