#pragma once

#include "core/buffer.h"
#include "engine/model/rope_config.h"

namespace outrider {

// RoPE's cosines and sines, as RopeArgs::rotation wants them.
MatrixBuffer make_rotation_table(Device& device, const RopeConfig& rope, int head_dim,
                                 int positions);

}  // namespace outrider
