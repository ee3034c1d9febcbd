// Writes the logits of every position as float32 [tokens, vocab_size], for comparison with
// Transformers. They are soft-capped as the sampler would read them.

#include <numeric>

#include "engine/model/batch_buffers.h"
#include "engine/model/decoder.h"
#include "sampling/source.h"
#include "tests/engine/support/tool.h"

namespace outrider {
namespace {

void dump_logits(const Arguments& arguments, const Placement& placement, Peers peers) {
  const std::string& folder = arguments[0];
  const ModelConfig config = read_model_config(folder);
  const auto device = placement.make_device();
  const Buffer<TokenId> tokens(*device, parse_ids(arguments[5]));
  const int rows = static_cast<int>(tokens.size());
  const auto communicator = make_communicator(*device, std::move(peers),
                                              size_of(placement.dtype) * rows * config.hidden_size);
  const auto ops = make_ops(*device);
  Decoder decoder({*device, *communicator, *ops},
                  {.origin = {folder, false, placement.dtype, arguments[6] == "fp8"},
                   .config = config,
                   .vocab_size = config.vocab_size,
                   .max_positions = rows,
                   .max_rows = rows,
                   .max_logit_rows = rows,
                   .has_fp8_kv = arguments[6] == "fp8_kv"});

  std::vector<int32_t> page_numbers(ceil_div(rows, kPageTokens));
  std::iota(page_numbers.rbegin(), page_numbers.rend(), 0);
  const Buffer<int32_t> pages(*device, page_numbers);
  const int page_count = static_cast<int>(pages.size());
  decoder.allocate_kv(page_count, {pages.data(), page_count});
  BatchBuffers buffers(*device, rows);
  const Chunk whole{0, {0, rows}};
  const Batch batch = buffers.append(buffers.uniform(0, 0), {&whole, 1}, {.tokens = tokens.data()});
  decoder.allocate_states(1);
  decoder.admit_state(0, 0);
  decoder.open_states(buffers.uniform(0, 0), {&whole, 1});
  decoder.forward(batch, batch);
  const int width = decoder.shard().vocab_width;
  const Buffer<float> logits(*device, static_cast<size_t>(ops->padded_rows(rows)) * width);
  decoder.logits({logits.data(), DType::kFloat32, rows, width});

  std::vector<float> values = logits.download();
  values.resize(static_cast<size_t>(rows) * width);
  if (const SoftCap cap = SoftCap::at(config.logit_soft_cap); cap.applies()) {
    for (float& value : values) value = cap.apply(value);
  }
  write_columns(arguments[4], values, width, decoder.shard().vocab, config.vocab_size);
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  return outrider::run_tool(
      {{"MODEL_FOLDER", "DEVICE", "DTYPE", "RANKS", "OUT_FILE", "ID,ID,...", "none|fp8|fp8_kv"},
       outrider::dump_logits},
      argc, argv);
}
