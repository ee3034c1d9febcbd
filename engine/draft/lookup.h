#pragma once

#include <memory>

#include "engine/draft/drafter.h"

namespace outrider {

// N-gram drafting (prompt lookup): looks the latest tokens up in the prompt, the reply and the
// request's prediction. With a `fallback`, only a long match counts, and the fallback drafts for
// the other sequences.
std::unique_ptr<Drafter> make_lookup(Device& device, const EngineConfig& config,
                                     std::unique_ptr<Drafter> fallback);

size_t lookup_memory_bytes(const EngineConfig& config);

}  // namespace outrider
