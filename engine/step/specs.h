#pragma once

// The sizes of a rank's parts, as they follow from the config.

#include "engine/model/decoder.h"
#include "engine/options.h"
#include "sampling/sampler.h"

namespace outrider {

// These two read the model's config.json.
DecoderSpec target_spec(const EngineConfig& config);
DecoderSpec draft_model_spec(const EngineConfig& config);

SamplerOptions sampler_options(const EngineConfig& config, const ModelShard& shard);

// The largest sum across ranks.
size_t max_reduce_bytes(const EngineConfig& config);

}  // namespace outrider
