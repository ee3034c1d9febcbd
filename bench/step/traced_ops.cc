#include "bench/step/traced_ops.h"

#include <utility>

#include "core/error.h"

namespace outrider {

std::vector<OpResult> TracedOps::finish_trace() {
  row_.reset();
  return std::exchange(trace_, {});
}

void TracedOps::embed(const EmbedArgs& args) {
  inner_.embed(args);
  record("embed", {args.out});
}

void TracedOps::add_norm(const AddNormArgs& args) {
  inner_.add_norm(args);
  record("add_norm", {args.out, args.out_fp8});
}

void TracedOps::linear(const LinearArgs& args) {
  inner_.linear(args);
  record_gemm("linear", args, {args.out});
}

void TracedOps::rope(const RopeArgs& args) {
  inner_.rope(args);
  record("rope", {args.queries});
}

void TracedOps::attention(const AttentionArgs& args) {
  inner_.attention(args);
  record("attention", {args.out, args.out_fp8});
}

void TracedOps::delta_net(const DeltaNetArgs& args) {
  inner_.delta_net(args);
  record("delta_net", args.out);
}

void TracedOps::glu(const GluArgs& args) {
  inner_.glu(args);
  record("glu", {args.out});
}

void TracedOps::embedding_gate(const EmbeddingGateArgs& args) {
  inner_.embedding_gate(args);
  record("embedding_gate", {args.out});
}

void TracedOps::route(const RouteArgs& args) {
  inner_.route(args);
  record("route", args.sorted, args.routing);
}

void TracedOps::combine(const CombineArgs& args) {
  inner_.combine(args);
  record("combine", {args.out});
}

void TracedOps::gated_linear(const LinearArgs& args, const Activations& out) {
  inner_.gated_linear(args, out);
  record_gemm("gated_linear", args, out);
}

void TracedOps::linear_pair(const LinearArgs& large, const LinearArgs& small) {
  inner_.linear_pair(large, small);
  for (const LinearArgs& args : {large, small}) record_gemm("linear_pair", args, {args.out});
}

void TracedOps::record_gemm(const char* op, const LinearArgs& args, const Activations& out) {
  if (!row_) return;
  record(concat(op, " of ", args.weight.outputs(), " x ", args.weight.cols,
                args.routing.present() ? " for each expert" : ""),
         out, args.routing);
}

void TracedOps::record(std::string op, const Activations& out, const Routing& routing) {
  if (!row_) return;
  std::vector<int32_t> rows = {*row_};
  if (routing.present()) {
    rows.resize(routing.top_k);
    download(rows.data(), routing.places + rows.size() * *row_, rows.size() * sizeof(int32_t));
  }
  const bool is_fp8 = out.fp8.present();
  const auto* first = static_cast<const std::byte*>(is_fp8 ? out.fp8.values : out.values.data);
  const size_t row_bytes = is_fp8 ? out.values.cols : out.values.row_bytes();
  std::vector<std::byte> bytes(rows.size() * row_bytes);
  for (size_t i = 0; i < rows.size(); ++i) {
    download(bytes.data() + i * row_bytes, first + rows[i] * row_bytes, row_bytes);
  }
  trace_.push_back({std::move(op), std::move(bytes)});
}

void TracedOps::download(void* destination, const void* source, size_t bytes) {
  device_.copy(destination, source, bytes);
  device_.synchronize();
}

}  // namespace outrider
