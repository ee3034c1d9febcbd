#pragma once

#include <vector>

#include "core/buffer.h"
#include "engine/model/description.h"

namespace outrider {

// RoPE's cosines and sines: a table for each kind of attention layer that a model has.
class RotationTables {
 public:
  RotationTables(Device& device, const ModelConfig& config, int positions);

  static size_t bytes(const ModelConfig& config, int positions);

  // As RopeArgs::rotation wants it.
  Matrix of(const RopeConfig& rope, int head_dim) const;

 private:
  struct Kind {
    RopeConfig rope;
    int head_dim = 0;

    bool operator==(const Kind&) const = default;
  };

  static std::vector<Kind> kinds_in(const ModelConfig& config);

  std::vector<Kind> kinds_;
  std::vector<MatrixBuffer> tables_;
};

}  // namespace outrider
