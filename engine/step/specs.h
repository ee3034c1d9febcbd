#pragma once

// The sizes of a rank's parts, as they follow from the config and the models' config.json.

#include "engine/draft/head_drafter.h"

namespace outrider {

ModelSpec target_spec(const EngineConfig& config);
ModelSpec draft_model_spec(const EngineConfig& config);
HeadSpec head_spec(const EngineConfig& config);
// The same without opening the checkpoint.
HeadSpec head_spec(const EngineConfig& config, const HeadConfig& head);

SamplerOptions sampler_options(const EngineConfig& config, const ModelShard& shard);
// The same with the models' soft caps, which take no memory.
SamplerOptions capped_sampler_options(const EngineConfig& config, const Decoder& target);

// The largest sum across ranks.
size_t max_reduce_bytes(const EngineConfig& config);

}  // namespace outrider
