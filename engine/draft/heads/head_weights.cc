#include "engine/draft/heads/head_weights.h"

#include <algorithm>

#include "engine/draft/heads/convolved_layer.h"
#include "engine/ops/ops.h"

namespace outrider {
namespace {

constexpr const char* kEmbeddingName = "embed_tokens.weight";

// The target id of each row of a reduced LM head. d2t holds each id less its row.
std::vector<int64_t> read_head_ids(WeightSource& source, int rows, int vocab_size) {
  const auto offsets = source.read_integers("d2t", rows);
  std::vector<int64_t> ids(rows);
  for (int row = 0; row < rows; ++row) {
    ids[row] = offsets ? std::min<int64_t>((*offsets)[row], INT32_MAX) + row
                       : int64_t{row} * vocab_size / rows;
    require(ids[row] > (row == 0 ? -1 : ids[row - 1]), "tensor d2t maps row ", row, " to the id ",
            ids[row], ", but the ids must start at 0 or more and strictly ascend");
  }
  return ids;
}

// token_ordering lists the tokens cluster by cluster.
std::vector<int32_t> read_token_clusters(WeightSource& source, int clusters, int vocab_size) {
  const char* name = "masked_embedding.token_ordering";
  const auto ordering = source.read_integers(name, vocab_size);
  std::vector<int32_t> cluster_of(vocab_size, -1);
  for (int place = 0; place < vocab_size; ++place) {
    const int64_t token = ordering ? (*ordering)[place] : place;
    require(token >= 0 && token < vocab_size && cluster_of[token] < 0, "tensor ", name,
            " must list every token once, but has ", token, " at index ", place);
    cluster_of[token] = place / (vocab_size / clusters);
  }
  return cluster_of;
}

class HeadLoader {
 public:
  HeadLoader(const WeightOrigin& origin, const HeadConfig& config, const ModelShard& shard,
             Device* device)
      : origin_(origin),
        config_(config),
        tensors_(config.tensors),
        device_(device),
        source_(origin, device),
        loader_{config.decoder, shard, source_},
        hidden_(config.decoder.hidden_size),
        head_rows_(shard.vocab),
        head_width_(shard.vocab_width) {}

  HeadWeights load() && {
    load_inputs();
    load_layers();
    if (tensors_.head_rows < config_.decoder.vocab_size) reduce_vocabulary();
    config_.is_assistant ? load_assistant_outputs() : load_lm_head();
    if (config_.block_rows > 0) load_mask_embedding();
    if (tensors_.markov_rank > 0) load_markov_head();
    if (tensors_.confidence) load_confidence_head();
    if (config_.selector.top_k > 0) load_selector();
    // What only training needs, and copies of what is taken from the target.
    for (const char* name : {"d2t", "t2d", "verifier_lm_head.weight", "verifier_norm.weight",
                             kEmbeddingName, "lm_head."}) {
      source_.skip(name);
    }
    source_.require_all_used(tensors_.scope);
    keep_memory(source_);
    return std::move(weights_);
  }

 private:
  bool owns(Ownership ownership, const std::string& name) const {
    return ownership == Ownership::kOwn ||
           (ownership == Ownership::kOwnIfStored && source_.has(name));
  }

  void load_inputs() {
    const int taps = static_cast<int>(config_.taps.size());
    const int tap_width = config_.target.hidden_size;
    for (int tap = 0; tensors_.tap_norms && tap < taps; ++tap) {
      weights_.tap_norms.push_back(loader_.vector(concat("fc_norm.", tap, ".weight"), tap_width));
    }
    if (tensors_.joined_taps_norm) {
      weights_.joined_taps_norm = loader_.vector("input_norm.weight", taps * tap_width);
    }
    const int fc_width = (config_.method == DraftMethod::kMtp ? 2 : taps) * tap_width;
    weights_.fc = source_.load_weight(whole_matrix(tensors_.fc, hidden_, fc_width));
    if (!tensors_.hidden_norm.empty()) {
      weights_.hidden_norm = loader_.vector(tensors_.hidden_norm, hidden_);
    }
    if (!tensors_.embedding_norm.empty()) {
      weights_.embedding_norm = loader_.vector(tensors_.embedding_norm, hidden_);
    }
    if (owns(tensors_.embedding, kEmbeddingName)) {
      weights_.embedding = source_.load(loader_.embedding(kEmbeddingName));
    }
  }

  void load_layers() {
    const std::vector<LayerSpec>& specs = config_.decoder.layers;
    weights_.layers.push_back(
        config_.method == DraftMethod::kEagle3
            ? load_layer_without_norm(specs.front(), loader_, tensors_.first_layer, 2 * hidden_)
            : load_layer(specs.front(), loader_, tensors_.first_layer));
    for (size_t layer = 1; layer < specs.size(); ++layer) {
      weights_.layers.push_back(
          load_layer(specs[layer], loader_, concat(tensors_.layers, layer, ".")));
    }
    for (size_t layer = 0; config_.convolution.taps > 0 && layer < specs.size(); ++layer) {
      add_convolutions(weights_.layers[layer], config_, loader_, concat("layers.", layer, "."));
    }
    weights_.final_norm = loader_.vector(tensors_.final_norm, hidden_);
  }

  // Since the ids ascend, those of one shard are a run of rows.
  void reduce_vocabulary() {
    const auto ids = read_head_ids(source_, tensors_.head_rows, config_.decoder.vocab_size);
    const auto begin = std::ranges::lower_bound(ids, head_rows_.begin);
    const auto end = std::ranges::lower_bound(ids, head_rows_.end);
    weights_.head_ids.emplace(begin, end);
    head_rows_ = {static_cast<int>(begin - ids.begin()), static_cast<int>(end - ids.begin())};
    head_width_ = padded_width(head_rows_, kVocabUnit);
  }

  WeightSpec by_head_rows(const std::string& name, int cols) const {
    return {head_width_, cols, {output_slice(name, tensors_.head_rows, cols, head_rows_)}};
  }

  WeightSource open_target() const {
    return {{config_.target.folder, origin_.random, origin_.dtype}, device_};
  }

  bool targets_lm_head_is_quantized() const {
    if (!config_.target_is_quantized) return false;
    WeightSource target = open_target();
    if (config_.target.tied_embeddings && !target.has(kHeadName)) return false;
    return target.stored_format(loader_.vocabulary(kHeadName)) != WeightFormat::kDense;
  }

  void load_lm_head() {
    if (owns(tensors_.head, kHeadName) || (weights_.head_ids && origin_.random)) {
      weights_.head = source_.load_weight(by_head_rows(kHeadName, hidden_));
    } else if (weights_.head_ids) {
      gather_targets_lm_head(*weights_.head_ids);
    } else if (origin_.quantizes && !targets_lm_head_is_quantized()) {
      weights_.borrows_head_in_fp8 = true;
      weights_.bytes += head_width_ * (hidden_ + sizeof(float));
    }
  }

  // The assistant's own embedding serves only as its LM head.
  void load_assistant_outputs() {
    const std::string embedding = embedding_name(config_.decoder, source_);
    const bool is_tied = config_.decoder.tied_embeddings && !source_.has(kHeadName);
    const WeightSpec head = by_head_rows(is_tied ? embedding : kHeadName, hidden_);
    source_.skip(embedding);
    const int clusters = config_.clusters.count;
    weights_.head = clusters > 0 ? source_.load(head) : source_.load_weight(head);
    AssistantWeights& own = weights_.assistant;
    own.post_projection = source_.load_weight(
        whole_matrix("post_projection.weight", config_.target.hidden_size, hidden_));
    if (clusters == 0) return;
    own.centroids =
        source_.load(whole_matrix("masked_embedding.centroids.weight", clusters, hidden_));
    const auto all = read_token_clusters(source_, clusters, config_.decoder.vocab_size);
    own.cluster_of.assign(all.begin() + head_rows_.begin, all.begin() + head_rows_.end);
  }

  // A reduced vocabulary without an LM head takes those rows of the target's.
  void gather_targets_lm_head(const std::vector<TokenId>& ids) {
    WeightSource target = open_target();
    const bool is_tied = config_.target.tied_embeddings && !target.has(kHeadName);
    const std::string name = is_tied ? embedding_name(config_.target, target) : kHeadName;
    WeightSpec spec{head_width_, hidden_};
    for (int row = 0; row < std::ssize(ids); ++row) {
      if (row == 0 || ids[row] != ids[row - 1] + 1) {
        spec.slices.push_back(
            output_slice(name, config_.target.vocab_size, hidden_, {ids[row], ids[row]}, row));
      }
      ++spec.slices.back().rows.end;
    }
    weights_.head = target.load(spec);
    keep_memory(target);
  }

  void load_mask_embedding() {
    const auto load_row = [&](WeightSource& source, const std::string& name) {
      const Range row{config_.mask_token, config_.mask_token + 1};
      weights_.mask_embedding = source.load(
          {1, hidden_, {{name, {config_.decoder.vocab_size, hidden_}, row, {0, hidden_}}}});
    };
    if (owns(tensors_.embedding, kEmbeddingName)) return load_row(source_, kEmbeddingName);
    WeightSource target = open_target();
    load_row(target, embedding_name(config_.target, target));
    keep_memory(target);
  }

  void load_markov_head() {
    const int rank = tensors_.markov_rank;
    weights_.markov_in = source_.load(
        whole_matrix("markov_head.markov_w1.weight", config_.decoder.vocab_size, rank));
    weights_.markov_out = source_.load(by_head_rows("markov_head.markov_w2.weight", rank));
  }

  void load_confidence_head() {
    const int width = hidden_ + (tensors_.confidence_reads_markov ? tensors_.markov_rank : 0);
    const auto part = [&](Range cols) {
      return source_.load(
          {kColumnUnit, cols.size(), {{"confidence_head.proj.weight", {1, width}, {0, 1}, cols}}});
    };
    weights_.confidence_hidden = part({0, hidden_});
    if (width > hidden_) weights_.confidence_markov = part({hidden_, width});
    weights_.confidence_bias = source_.read_number("confidence_head.proj.bias").value_or(0);
  }

  void load_selector() {
    const int rank = config_.selector.rank;
    const std::string prefix = "candidate_selector.";
    // A codebook is a parameter in published files, and an embedding in what z-lab's class saves.
    const auto codebook = [&](const char* name) {
      return source_.has(concat(prefix, name, ".weight")) ? concat(prefix, name, ".weight")
                                                          : prefix + name;
    };
    weights_.selector = {
        source_.load(whole_matrix(prefix + "hidden_projection.weight", rank, hidden_)),
        source_.load(
            whole_matrix(codebook("predecessor_codebook"), config_.decoder.vocab_size, rank)),
        source_.load(by_head_rows(codebook("successor_codebook"), rank))};
  }

  void keep_memory(WeightSource& source) {
    if (device_ != nullptr) device_->synchronize();
    weights_.bytes += source.bytes();
    for (Memory& memory : source.release()) weights_.memory.push_back(std::move(memory));
  }

  const WeightOrigin& origin_;
  const HeadConfig& config_;
  const HeadTensors& tensors_;
  Device* device_;
  WeightSource source_;
  ShardLoader loader_;
  int hidden_;
  Range head_rows_;  // this rank's, of the stored LM head
  int head_width_;
  HeadWeights weights_;
};

}  // namespace

HeadWeights load_head_weights(const WeightOrigin& origin, const HeadConfig& config,
                              const ModelShard& shard, Device* device) {
  WeightOrigin rounded = origin;
  rounded.quantizes |= config.target_is_quantized;
  return HeadLoader(rounded, config, shard, device).load();
}

}  // namespace outrider
