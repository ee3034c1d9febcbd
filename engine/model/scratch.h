#pragma once

#include <optional>

#include "core/arena.h"
#include "engine/model/model_spec.h"

namespace outrider {

// Carves activations out of one allocation. Without memory it only adds up their sizes, so the same
// code measures a workspace and places it.
class Scratch {
 public:
  // Without `ops`, as in an estimate that has no device, rows are not padded.
  Scratch(const ModelSpec& spec, const Ops* ops, void* memory = nullptr)
      : spec_(spec), ops_(ops), arena_(memory) {}

  const ModelSpec& spec() const { return spec_; }
  size_t used_bytes() const { return arena_.used_bytes(); }

  // It can be given to Ops::linear. The dtype is the model's unless another is named.
  Matrix matrix(int rows, int cols, std::optional<DType> dtype = {}) {
    Matrix taken{nullptr, dtype.value_or(spec_.origin.dtype),
                 ops_ != nullptr ? ops_->padded_rows(rows) : rows, cols};
    taken.data = arena_.take<std::byte>(taken.bytes());
    return taken;
  }

 private:
  const ModelSpec& spec_;
  const Ops* ops_;
  Arena arena_;
};

}  // namespace outrider
