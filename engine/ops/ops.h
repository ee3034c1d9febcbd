#pragma once

#include <memory>

#include "core/device.h"
#include "core/matrix.h"
#include "engine/ops/activations.h"
#include "engine/ops/batch.h"
#include "engine/ops/gating.h"
#include "engine/ops/kv_layout.h"
#include "engine/ops/routing.h"
#include "engine/ops/state_layout.h"
#include "engine/ops/weight.h"

namespace outrider {

// Unless a comment says otherwise, a matrix has the model's dtype and a multiple of kColumnUnit
// columns. Arithmetic is in float32, and each output is rounded once.
inline constexpr int kColumnUnit = 8;

struct EmbedArgs {
  Batch batch;
  Matrix table;  // [>= ids.size(), hidden]
  Range ids;     // the tokens that the table holds; other tokens and padding rows give zeros
  Matrix out;    // [batch.rows, hidden]
};

// A norm between a branch and the residual stream, as in Gemma:
//   sum = (residual + rms_norm(branch) * weight) * sum_scale
struct PostNorm {
  Matrix weight;  // [1, width]; without it the other fields do not count
  float epsilon = 0;
  float sum_scale = 1;
};

// Adds a branch's output to the residual stream, and gives the sum's RMS norm. With operands left
// out it is also a plain norm, a copy, or a gather of rows.
struct AddNormArgs {
  Matrix branch;               // [rows, width]
  Matrix residual;             // optional float32 [rows, width], which receives the sum
  bool starts_stream = false;  // the residual counts as zero, whatever it holds
  bool peeks = false;          // the residual is only read
  Matrix weight;               // optional [1, width], maybe float32; without it, out is the sum
  float epsilon = 0;
  Matrix out;  // [out.rows, >= out_column + width]; its other columns are left as they were
  int out_column = 0;
  // If given, out row i is made from input row select[i] (zeros if that is negative), and the
  // residual is only read.
  const int32_t* select = nullptr;
  float branch_scale = 1;    // multiplies the branch before it is added
  float norm_scale = 1;      // multiplies the norm
  Fp8Rows out_fp8;           // optional, as in Activations; out is then exactly `width` wide
  bool writes_both = false;  // `out` is written beside out_fp8
  PostNorm post_norm;        // optional, in place of branch_scale; `weight` is then not float32

  OUTRIDER_PORTABLE int width() const { return branch.cols; }
  OUTRIDER_PORTABLE bool reads_residual() const {
    return residual.data != nullptr && !starts_stream;
  }
  OUTRIDER_PORTABLE bool writes_residual() const {
    return residual.data != nullptr && !peeks && select == nullptr;
  }
};

// out = in * weight^T. It may read `in` and write `out` up to Ops::padded_rows(rows).
struct LinearArgs {
  Matrix in;  // [rows, inputs]
  Weight weight;
  Matrix out;      // [rows, outputs]; float32 or the input's dtype
  Fp8Rows in_fp8;  // optional, as in Activations
  // For a weight of experts, whose tiles say which rows each expert multiplies. What `out` gets in
  // the other rows is undefined.
  Routing routing;
  bool routed_before = false;  // an earlier GEMM has used this routing
  // Optional [1, weight.rows], in the input's dtype. It is added to an output once that is rounded.
  Matrix bias;
  Gating gating;       // for gated_linear()
  Matrix next_weight;  // optional: that of the next GEMM, whose reading may start here
};

// Takes a fused projection to attention's inputs: adds the bias, norms each query and key head,
// rotates them (element j with j + rotation.cols / 2), and stores keys and values in their pages.
// Padding rows write nothing. A value head that is not finite is stored as zeros with a NaN key,
// so that it spoils the rows that attend to it and not the earlier rows of its span.
struct RopeArgs {
  Batch batch;
  Matrix qkv;     // [batch.rows, query heads, then any that are passed over, keys and values]
  Matrix bias;    // optional [1, qkv.cols]
  Matrix q_norm;  // optional [1, head_dim], maybe float32
  Matrix k_norm;  // present with q_norm, if there are keys
  float epsilon = 0;
  // Float32 [positions, the leading elements of a head that turn]: cosines, then as many sines.
  // Absent for no RoPE.
  Matrix rotation;
  Matrix queries;  // out [batch.rows, query heads * head_dim]; there may be no query heads
  KvLayer kv;      // and there may be no KV heads
  // Element j turns with j + head_dim / 2 instead, and the pairs beyond the table stay as they are.
  bool pairs_halves = false;
  bool norms_values = false;     // without a weight
  bool values_are_keys = false;  // as they are in qkv, which then ends with the keys

  // Among the heads of qkv.
  int first_value() const { return qkv.cols / kv.head_dim - kv.heads; }
  int first_key() const { return first_value() - (values_are_keys ? 0 : kv.heads); }
  // The leading elements of a head that form pairs, whether those turn or not.
  int paired_dim() const {
    return pairs_halves || !rotation.present() ? kv.head_dim : rotation.cols;
  }
};

// Attention of each row over its sequence's pages up to the row's position. A span's positions may
// also all be equal, which lets its rows see each other. Query head h reads KV head h / (query
// heads / kv.heads). What the pages hold past a span's last position has no effect, NaN included.
// Padding rows of `out` are left as they were.
struct AttentionArgs {
  Batch batch;
  Matrix queries;  // [batch.rows, query heads * head_dim]
  KvLayer kv;
  Matrix out;       // like queries
  float scale = 0;  // of the scores; 0 stands for head_dim^-0.5
  Fp8Rows out_fp8;  // optional, as in Activations; its padding rows are undefined
  // Optional. Its columns from `gate_column` on are like `out`, which their sigmoid multiplies.
  Matrix gates;
  int gate_column = 0;
  // If not 0, a row sees only the positions after its `window_position` less this. Those are at
  // most the rows' own, and in a span consecutive or all equal. A GPU reads whole tiles of 64.
  int window = 0;
  const int32_t* window_position = nullptr;
  // Optional [query heads]. Each is one more logit of its head's softmax, not scaled, with no
  // value.
  const float* sinks = nullptr;
};

inline constexpr float kDeltaLengthEpsilon = 1e-6F;

// Gated DeltaNet between its projections. Queries, keys and values pass a causal convolution and
// SiLU. Then for each value head, with k scaled to length 1 and q to key_dim^-0.5:
//   S *= exp(-exp(log_rate) * softplus(a + step_bias))
//   S += sigmoid(b) * (v - S k) k^T
//   out = rms_norm(S q) * norm * silu(z)
// Rows that are in no run are left as they were.
struct DeltaNetArgs {
  StateRuns runs;
  StateLayer state;
  bool is_settled = false;  // as Batch::settled, for the runs and the states
  Matrix projected;         // [rows, conv_cols() + value_cols()]: queries, keys, values and z
  Matrix gates;             // [rows, gate_cols()]
  Matrix conv;              // [conv_cols(), kConvTaps]; the last tap is the row's own
  const float* log_rate = nullptr;   // [value_heads]
  const float* step_bias = nullptr;  // the same
  const float* norm = nullptr;       // [value_dim]
  float epsilon = 0;
  Activations out;  // [rows, value_cols()]
  // Optional. With it a GPU prepares the pages of long prompts side by side, to the same bits.
  void* scratch = nullptr;
  size_t scratch_bytes = 0;
};

// Enough for a batch of a few prompts.
size_t delta_net_scratch_bytes(const DeltaHeads& heads, int rows);

// A gated linear unit.
struct GluArgs {
  Matrix gate_up;  // [rows, 2 * width]: the gates, then the ups
  Matrix out;      // [rows, width]
  Gating gating;
};

// A gated linear unit whose other operand is a per-layer embedding, as in Gemma 4's E sizes:
//   out = glu(gates, (table[token] * table_scale + rms_norm(projected) * norm) / sqrt(2))
// A padding row takes zeros for the table's row.
struct EmbeddingGateArgs {
  Batch batch;
  Matrix gates;      // [batch.rows, width]
  Matrix projected;  // the same
  Matrix norm;       // [1, width]
  float epsilon = 0;
  Matrix table;  // [vocabulary, width]
  float table_scale = 1;
  Gating gating;
  Matrix out;  // like gates
};

// Chooses each row's experts, and copies the row to its place among the rows of each. A share is a
// softmax of the row's scores: over its choices if it `renormalizes`, otherwise over all experts.
struct RouteArgs {
  Batch batch;
  Matrix scores;  // float32 [batch.rows, >= experts]
  bool renormalizes = false;
  Matrix in;  // [batch.rows, hidden]
  Routing routing;
  Activations sorted;  // out [routing.sorted_rows(), hidden]
  Weight next;  // optional: the experts that will take `sorted`, whose reading may start here
  // The last expert is then every row's last choice, with the sigmoid of its score for a share, and
  // takes no part in the softmax.
  bool last_is_shared = false;
  const float* expert_scales = nullptr;  // optional [routed experts], which multiply their shares

  OUTRIDER_PORTABLE int routed_experts() const { return routing.experts - int{last_is_shared}; }
  OUTRIDER_PORTABLE int routed_choices() const { return routing.top_k - int{last_is_shared}; }
};

// Each row's sum of share * result, in the order of its choices. Padding rows give zeros. `sorted`
// must come from a GEMM with this routing.
struct CombineArgs {
  Routing routing;
  Matrix sorted;  // [routing.sorted_rows(), hidden]
  Matrix out;     // [routing.rows, hidden]
  // Optional: the results of a shared expert that was not routed to. They are added last, and their
  // shares are the sigmoid of the column of `scores` after the routed experts'.
  Matrix shared;  // like out
  Matrix scores;  // as in RouteArgs
};

// The layers' arithmetic. An op only enqueues, so it can be captured. A row's bits depend on that
// row's inputs alone: not on the number of rows, its place among them, or the spans.
class Ops {
 public:
  virtual ~Ops() = default;

  // How many rows to allocate for a matrix of which linear() will be given up to `rows`.
  virtual int padded_rows(int rows) const = 0;

  // Whether GEMMs with this weight round their inputs to FP8, at every number of rows. Otherwise
  // an FP8 weight is widened.
  virtual bool quantizes_inputs(const Weight& /*weight*/) const { return false; }

  // Announce every shape before its first use. These may allocate and synchronise.
  virtual void prepare_linear(const Weight& weight, DType out_dtype, int max_rows) = 0;
  virtual void prepare_attention(int query_heads, int head_dim, int max_positions) = 0;

  virtual void embed(const EmbedArgs& args) = 0;
  virtual void add_norm(const AddNormArgs& args) = 0;
  virtual void linear(const LinearArgs& args) = 0;
  virtual void rope(const RopeArgs& args) = 0;
  virtual void attention(const AttentionArgs& args) = 0;
  virtual void delta_net(const DeltaNetArgs& args) = 0;
  virtual void glu(const GluArgs& args) = 0;
  virtual void embedding_gate(const EmbeddingGateArgs& args) = 0;
  virtual void route(const RouteArgs& args) = 0;
  virtual void combine(const CombineArgs& args) = 0;

  // The bits of linear() and then glu() of its output, which may be left unwritten.
  virtual void gated_linear(const LinearArgs& args, const Activations& out) {
    linear(args);
    glu({args.out, out.values, args.gating});
  }

  // Two GEMMs without biases, whose inputs are both written already. The second is small, and may
  // run beside the first.
  virtual void linear_pair(const LinearArgs& large, const LinearArgs& small) {
    linear(small);
    linear(large);
  }

  // Other uses of add_norm(). `out` may be wider than `in`, whose rows then go to `out_column`.
  void norm(const Matrix& in, const Matrix& weight, float epsilon, const Matrix& out,
            int out_column = 0) {
    add_norm(
        {.branch = in, .weight = weight, .epsilon = epsilon, .out = out, .out_column = out_column});
  }
  void copy_rows(const Matrix& in, const Matrix& out) { add_norm({.branch = in, .out = out}); }
  // Row i of `out` becomes row select[i] of `in`, or zeros if that is negative.
  void gather_rows(const Matrix& in, const int32_t* select, const Matrix& out) {
    add_norm({.branch = in, .out = out, .select = select});
  }
};

std::unique_ptr<Ops> make_ops(Device& device);

}  // namespace outrider
