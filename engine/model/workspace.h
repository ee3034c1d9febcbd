#pragma once

#include <optional>

#include "core/arena.h"
#include "engine/model/model_spec.h"

namespace outrider {

// How a block would like its input: in the model's dtype, in FP8, or in both.
enum class InputForm : uint8_t { kPlain, kFp8, kBoth };

inline InputForm input_form_for(const Ops& ops, const Weight& weight) {
  return ops.quantizes_inputs(weight) ? InputForm::kFp8 : InputForm::kPlain;
}

// Carves activations out of one allocation. Without memory it only adds up their sizes, so the same
// code measures a workspace and places it.
class Workspace {
 public:
  // Without `ops`, as in an estimate that has no device, rows are not padded.
  Workspace(const ModelSpec& spec, const Ops* ops, void* memory = nullptr)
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

  template <class T>
  T* array(size_t count) {
    return arena_.take<T>(count);
  }

  Fp8Rows fp8_rows(int rows, int cols) {
    const int stride = round_up(rows, kFp8ScaleUnit);
    return {array<uint8_t>(static_cast<size_t>(rows) * cols),
            array<float>(static_cast<size_t>(stride) * ceil_div(cols, kFp8Group)), stride};
  }

  // Whether a GEMM with this weight wants its input in FP8. An estimate assumes that it might.
  bool wants_fp8(const Weight& weight) const {
    return ops_ != nullptr ? ops_->quantizes_inputs(weight) : weight.is_fp8();
  }
  // For such a GEMM.
  Activations input_for(const Weight& weight, int rows) {
    return {matrix(rows, weight.cols), wants_fp8(weight) ? fp8_rows(rows, weight.cols) : Fp8Rows()};
  }

 private:
  const ModelSpec& spec_;
  const Ops* ops_;
  Arena arena_;
};

}  // namespace outrider
