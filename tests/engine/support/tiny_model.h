#pragma once

#include <map>
#include <string>

#include "core/device.h"
#include "tests/support/safetensors_writer.h"
#include "tests/support/temp_folder.h"

namespace outrider {

struct TinyShape {
  int vocab_size = 301;
  int layers = 2;
  int max_positions = 1024;
  float noise = 0;  // makes a draft that agrees with the noiseless model part of the time
  int experts = 0;  // makes it a Qwen3-MoE whose tokens take two of them
  // Makes it a Qwen3.5 whose layers but the last are Gated DeltaNet, with heads of this width.
  int delta_dim = 0;
  // Makes it a Gemma 4 whose even layers slide, with any experts beside the MLP.
  int gemma_window = 0;
  int shared_kv_layers = 0;  // of a Gemma, which then has per-layer embeddings too
  int window = 0;            // of a Llama's layers, but for the last `full_layers`
  int full_layers = 0;
};

// The CPU is quicker with narrow heads, which CUDA does not take.
inline int tiny_delta_dim(DeviceKind kind) { return kind == DeviceKind::kCuda ? 128 : 16; }

// A seeded random Llama whose heads, MLP and vocabulary divide evenly over neither 2 nor 4 ranks.
class TinyModel {
 public:
  static constexpr int kHidden = 64;

  explicit TinyModel(const TinyShape& shape = {});

  // Edit these, then save().
  std::map<std::string, NamedTensor> tensors;

  // Sets one row of a matrix.
  void fill_row(const std::string& name, int row, float value);

  // Writes the checkpoint, and returns its folder.
  std::string save() const;

 private:
  // A vector is `mean` plus noise, and a matrix keeps the size of its input times `gain`.
  void add(const std::string& name, std::vector<int64_t> sizes, float gain, float mean = 0);
  void add_norm(const std::string& name, int size);
  void add_attention(const std::string& prefix);
  void add_delta_net(const std::string& prefix);
  void add_mlp(const std::string& prefix);
  void add_gemma_layer(const std::string& prefix, int layer);
  std::string gemma_keys() const;
  std::string family_keys() const;
  std::string window_keys() const;

  TinyShape shape_;
  TempFolder folder_;
};

}  // namespace outrider
