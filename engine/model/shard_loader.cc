#include "engine/model/shard_loader.h"

namespace outrider {

TensorSlice output_slice(const std::string& name, int outputs, int inputs, Range own, int to_row) {
  return {name, {outputs, inputs}, own, {0, inputs}, to_row};
}

WeightSpec whole_vector(const std::string& name, int size) {
  return {1, size, {{name, {size}, {0, 1}, {0, size}}}};
}

WeightSpec whole_matrix(const std::string& name, int rows, int cols) {
  return {rows, cols, {output_slice(name, rows, cols, {0, rows})}};
}

Matrix ShardLoader::vector(const std::string& name, int size) const {
  if (config.norm_offset == 0) return source.load(whole_vector(name, size));
  return source.load_floats(whole_vector(name, size), {.offset = config.norm_offset});
}

WeightSpec ShardLoader::vocabulary(const std::string& name) const {
  const int hidden = config.hidden_size;
  return {shard.vocab_width, hidden, {output_slice(name, config.vocab_size, hidden, shard.vocab)}};
}

// A tied LM head is a slice of it, padding included.
WeightSpec ShardLoader::embedding(const std::string& name) const {
  if (!shard.whole_embedding) return vocabulary(name);
  const Range ids = *shard.whole_embedding;
  const int hidden = config.hidden_size;
  return {std::max(ids.end, shard.vocab.begin + shard.vocab_width),
          hidden,
          {output_slice(name, config.vocab_size, hidden, ids)}};
}

Weight ShardLoader::by_inputs(const std::string& name, int inputs, Range own, int width) const {
  const int hidden = config.hidden_size;
  return source.load_weight({hidden, width, {{name, {hidden, inputs}, {0, hidden}, own}}});
}

Matrix ShardLoader::partial_sum_bias(const WeightSpec& bias) const {
  if (shard.rank == 0) return source.load(bias);
  source.skip(bias.slices.front().name);
  return {};
}

ShardLoader::InnerCut ShardLoader::cut_inner(int width) const {
  const Range own = shard_range(width, shard.rank, shard.ranks, source.input_unit());
  return {own, padded_width(own, source.input_unit())};
}

std::string decoder_prefix(const WeightSource& source) {
  const std::string nested = "model.language_model.";
  return source.has(nested + "norm.weight") ? nested : "model.";
}

// A tied checkpoint may hold the shared matrix under either name, or under both.
std::string embedding_name(const ModelConfig& config, const WeightSource& source) {
  const std::string usual = decoder_prefix(source) + "embed_tokens.weight";
  const bool only_as_head = config.tied_embeddings && !source.has(usual) && source.has(kHeadName);
  return only_as_head ? kHeadName : usual;
}

}  // namespace outrider
