#include "core/backend.h"
#include "engine/draft/heads/head_weights.h"
#include "engine/model/weights.h"
#include "tests/engine/draft/heads_fixture.h"
#include "tests/support/errors.h"
#include "tests/support/safetensors_writer.h"

namespace outrider {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class HeadWeightsTest : public HeadsTest {
 protected:
  static constexpr int kIdsInUse = 90;

  // A matrix holds base + its row, and a vector base + its column.
  void add(const std::string& name, const std::vector<int64_t>& shape, float base = 0) {
    const int64_t run = shape.size() == 2 && shape[0] > 1 ? shape[1] : 1;
    std::vector<float> values;
    for (int64_t i = 0; i < shape[0] * (shape.size() == 2 ? shape[1] : 1); i += run) {
      values.insert(values.end(), run, base++);
    }
    tensors_.push_back({name, shape, values});
  }

  enum class LayerKind : uint8_t { kLlama, kQwen2, kQwen3 };

  void add_layer(const std::string& prefix, LayerKind kind, int inputs = kHidden) {
    for (const auto& [letter, rows] : {std::pair{"q", 32}, {"k", 16}, {"v", 16}}) {
      add(concat(prefix, "self_attn.", letter, "_proj.weight"), {rows, inputs});
      if (kind == LayerKind::kQwen2)
        add(concat(prefix, "self_attn.", letter, "_proj.bias"), {rows});
    }
    if (kind == LayerKind::kQwen3) {
      add(prefix + "self_attn.q_norm.weight", {8});
      add(prefix + "self_attn.k_norm.weight", {8});
    }
    add(prefix + "self_attn.o_proj.weight", {kHidden, 32});
    add(prefix + "input_layernorm.weight", {kHidden}, 1);
    add(prefix + "post_attention_layernorm.weight", {kHidden});
    add(prefix + "mlp.gate_proj.weight", {24, kHidden});
    add(prefix + "mlp.up_proj.weight", {24, kHidden});
    add(prefix + "mlp.down_proj.weight", {kHidden, 24});
  }

  void add_eagle3(const std::string& layer, int head_rows) {
    add("fc.weight", {kHidden, int64_t{3} * kHidden});
    add_layer(layer, LayerKind::kLlama, 2 * kHidden);
    add(layer + "hidden_norm.weight", {kHidden}, 2);
    add("norm.weight", {kHidden}, 3);
    add("lm_head.weight", {head_rows, kHidden}, 1);
  }

  void add_block(int taps) {
    add("fc.weight", {kHidden, int64_t{taps} * kHidden});
    add("hidden_norm.weight", {kHidden}, 2);
    add_layer("layers.0.", LayerKind::kQwen3);
    add("norm.weight", {kHidden}, 3);
  }

  void add_mtp(const std::string& prefix, LayerKind kind) {
    add_layer(prefix, kind);
    add(prefix + "input_proj.weight", {kHidden, int64_t{2} * kHidden});
    add(prefix + "hidden_layernorm.weight", {kHidden}, 2);
    add(prefix + "final_layernorm.weight", {kHidden}, 3);
    add(prefix + "token_layernorm.weight", {kHidden}, 4);
  }

  void write(const TempFolder& folder) {
    write_safetensors(folder.path() / "model.safetensors", tensors_, DType::kFloat16);
  }

  // d2t is not of floats, so it gets a shard of its own.
  void write_with_ids(std::vector<int64_t> ids) {
    for (size_t row = 0; row < ids.size(); ++row) ids[row] -= static_cast<int64_t>(row);
    const std::string data(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int64_t));
    head_.write("ids", safetensors_bytes(concat(R"({"d2t":{"dtype":"I64","shape":[)", ids.size(),
                                                R"(],"data_offsets":[0,)", data.size(), "]}}"),
                                         data));
    write_safetensors(head_.path() / "rest", tensors_, DType::kFloat16);
    std::string files = R"("d2t":"ids")";
    for (const NamedTensor& tensor : tensors_) files += concat(",\"", tensor.name, R"(":"rest")");
    head_.write("model.safetensors.index.json", concat(R"({"weight_map":{)", files, "}}"));
  }

  HeadWeights load(const std::string& text, int rank = 0, int ranks = 1,
                   LoadFormat format = LoadFormat::kSafetensors) {
    return load(read(text, format), {head_.path(), format == LoadFormat::kRandom, DType::kBFloat16},
                rank, ranks);
  }

  HeadWeights load(const HeadConfig& config, const WeightOrigin& origin, int rank = 0,
                   int ranks = 1) {
    const ModelShard shard = shard_model(config.decoder, kIdsInUse, rank, ranks);
    HeadWeights weights = load_head_weights(origin, config, shard, device_.get());
    EXPECT_EQ(load_head_weights(origin, config, shard, nullptr).bytes, weights.bytes);
    return weights;
  }

  static std::vector<float> first_column(const Weight& matrix) {
    std::vector<float> values(matrix.rows);
    for (int row = 0; row < matrix.rows; ++row) {
      to_float(matrix.row(row), matrix.dtype, {&values[row], 1});
    }
    return values;
  }

  static float corner(const Weight& matrix) { return first_column(matrix).at(0); }

  std::unique_ptr<Device> device_ = make_device({});
  std::vector<NamedTensor> tensors_;
};

TEST_F(HeadWeightsTest, TheOriginalEagle3IsKnownByItsTensors) {
  add_eagle3("midlayer.", kVocabulary);
  write(head_);
  const HeadWeights weights = load(layers(R"("architectures":["LlamaForCausalLM"])"));
  EXPECT_EQ(corner(weights.embedding_norm), 1);
  EXPECT_EQ(corner(weights.hidden_norm), 2);
  EXPECT_EQ(corner(weights.final_norm), 3);
  EXPECT_EQ(weights.layers.at(0).mixer->weights().front().cols, 2 * kHidden);
  EXPECT_FALSE(weights.layers.at(0).mixer_norm.present());
  EXPECT_FALSE(weights.embedding.present());
  EXPECT_FALSE(weights.head_ids);
}

TEST_F(HeadWeightsTest, AFourBitLmHeadIsBorrowedAsItIsOrItsRowsAreGathered) {
  set_target(R"("quantization_config":{"quant_algo":"NVFP4"})");
  std::string data;
  for (int row = 0; row < kVocabulary; ++row) data.append(kHidden / 2, static_cast<char>(row % 8));
  data.append(kVocabulary, 0x40);   // 2 in E4M3
  data.append({0, 0, 0x40, 0x40});  // 3 in float32
  target_.write("model.safetensors", safetensors_bytes(R"({
      "lm_head.weight":{"dtype":"U8","shape":[100,8],"data_offsets":[0,800]},
      "lm_head.weight_scale":{"dtype":"F8_E4M3","shape":[100,1],"data_offsets":[800,900]},
      "lm_head.weight_scale_2":{"dtype":"F32","shape":[],"data_offsets":[900,904]}})",
                                                       data));
  add_eagle3("midlayer.", kVocabulary);
  tensors_.pop_back();  // its own LM head
  write_with_ids({1, 10, 11, 87});
  const HeadWeights borrowing = load(original(R"("draft_vocab_size":100)"));
  EXPECT_TRUE(borrowing.fc.is_fp8());
  EXPECT_FALSE(borrowing.head.present() || borrowing.borrows_head_in_fp8);

  std::vector<float> gathered = first_column(load(original(R"("draft_vocab_size":4)")).head);
  gathered.resize(5);
  EXPECT_THAT(gathered, ElementsAre(6 * 0.5, 6 * 1, 6 * 1.5, 6 * 6, 0));
}

TEST_F(HeadWeightsTest, AReducedVocabularyIsCutWhereTheTargetsIs) {
  const std::vector<int64_t> ids = {0, 5, 31, 64, 65, 89, 90, 99};
  const std::string config = original(R"("draft_vocab_size":8)");
  add_eagle3("midlayer.", 8);
  write_with_ids(ids);
  for (const int ranks : {1, 2, 4}) {
    std::vector<TokenId> all;
    for (int rank = 0; rank < ranks; ++rank) {
      const HeadWeights weights = load(config, rank, ranks);
      const Range own = shard_model(read(config).decoder, kIdsInUse, rank, ranks).vocab;
      std::vector<float> expected;
      for (const TokenId id : weights.head_ids.value_or(std::vector<TokenId>())) {
        EXPECT_TRUE(own.contains(id));
        all.push_back(id);
        expected.push_back(static_cast<float>(all.size()));
      }
      expected.resize(32);
      EXPECT_EQ(first_column(weights.head), expected);
    }
    EXPECT_THAT(all, ElementsAre(0, 5, 31, 64, 65, 89));
  }
}

TEST_F(HeadWeightsTest, RefusesIdsThatDoNotAscend) {
  add_eagle3("midlayer.", 2);
  for (const std::vector<int64_t>& ids : {std::vector<int64_t>{4, 4}, {5, 4}, {-1, 0}}) {
    write_with_ids(ids);
    EXPECT_THAT(error_of([&] { load(original(R"("draft_vocab_size":2)")); }),
                HasSubstr("strictly ascend"));
  }
}

TEST_F(HeadWeightsTest, SpeculatorsEagle3WithNormsAnEmbeddingAndASecondLayer) {
  add_eagle3("layers.0.", kVocabulary);
  add_layer("layers.1.", LayerKind::kLlama);
  add("embed_tokens.weight", {kVocabulary, kHidden}, 7);
  add("verifier_norm.weight", {kHidden});
  for (const int tap : {0, 1, 2}) {
    add(concat("fc_norm.", tap, ".weight"), {kHidden}, static_cast<float>(tap));
  }
  write(head_);
  const std::string two_layers = R"("num_hidden_layers":2)";
  const HeadWeights weights = load(speculators("eagle3", R"("fc_norm":true)", two_layers));
  EXPECT_EQ(corner(weights.tap_norms.at(2)), 2);
  EXPECT_EQ(corner(weights.embedding), 7);
  EXPECT_EQ(weights.layers.at(1).mixer->weights().front().cols, kHidden);
  EXPECT_TRUE(weights.layers.at(1).mixer_norm.present());

  const auto error = [&](const std::string& keys) {
    return error_of([&] { load(speculators("eagle3", keys, two_layers)); });
  };
  EXPECT_THAT(error(""), HasSubstr("fc_norm.0.weight in model.safetensors has no place"));
  EXPECT_THAT(error(R"("norm_before_fc":true)"), HasSubstr("no tensor input_norm.weight"));
  EXPECT_THAT(error(R"("eagle_aux_hidden_state_layer_ids":[1,2])"),
              HasSubstr("fc.weight in model.safetensors has the shape [16, 48]"));
}

TEST_F(HeadWeightsTest, EveryRankGetsTheMaskTokensRowThoughItIsPadding) {
  set_target(R"("tie_word_embeddings":true)");
  add("lm_head.weight", {kVocabulary, kHidden}, 100);
  write(target_);
  tensors_.clear();
  add_block(2);
  write(head_);
  for (const int rank : {0, 1}) {
    const HeadWeights weights = load(zlab(), rank, 2);
    EXPECT_THAT(first_column(weights.mask_embedding), ElementsAre(199));
    EXPECT_FALSE(weights.embedding.present() || weights.head.present());
  }
}

TEST_F(HeadWeightsTest, DeepSpecDspark) {
  add_block(2);
  add("embed_tokens.weight", {kVocabulary, kHidden}, 10);
  add("lm_head.weight", {kVocabulary, kHidden}, 20);
  add("markov_head.markov_w1.weight", {kVocabulary, 8}, 30);
  add("markov_head.markov_w2.weight", {kVocabulary, 8}, 40);
  add("confidence_head.proj.weight", {1, kHidden + 8}, 50);
  add("confidence_head.proj.bias", {1}, -2);
  write(head_);
  const std::string config = deepspec("DSpark", R"("markov_rank":8,"enable_confidence_head":true,
                                                   "confidence_head_with_markov":true)");
  const HeadWeights weights = load(config, 1, 2);
  const int first_id = shard_model(read(config).decoder, kIdsInUse, 1, 2).vocab.begin;
  EXPECT_EQ(corner(weights.mask_embedding), 109);
  EXPECT_EQ(corner(weights.head), 20 + first_id);
  EXPECT_EQ(first_column(weights.markov_in).back(), 129);
  EXPECT_EQ(corner(weights.markov_out), 40 + first_id);
  EXPECT_THAT(first_column(weights.confidence_hidden), ElementsAre(50, 0, 0, 0, 0, 0, 0, 0));
  EXPECT_THAT(first_column(weights.confidence_markov), ElementsAre(66, 0, 0, 0, 0, 0, 0, 0));
  EXPECT_EQ(weights.confidence_bias, -2);
}

TEST_F(HeadWeightsTest, MimoAndItsFirstMtpLayerShareACheckpoint) {
  set_target(R"("model_type":"mimo","num_hidden_layers":1,"num_nextn_predict_layers":2,
                "tie_word_embeddings":true)");
  add("model.embed_tokens.weight", {kVocabulary, kHidden});
  add_layer("model.layers.0.", LayerKind::kQwen2);
  add("model.norm.weight", {kHidden});
  add_mtp("model.mtp_layers.0.", LayerKind::kQwen2);
  add_mtp("model.mtp_layers.1.", LayerKind::kQwen2);
  write(target_);
  const WeightOrigin origin{target_.path()};
  const HeadConfig config = read_native_mtp(LoadFormat::kSafetensors);
  const ModelShard shard = shard_model(config.target, kIdsInUse, 0, 1);
  EXPECT_EQ(load_weights(origin, config.target, shard, nullptr).layers.size(), 1);
  const HeadWeights weights = load(config, origin);
  EXPECT_EQ(corner(weights.layers.at(0).mixer_norm), 1);
  EXPECT_EQ(corner(weights.hidden_norm), 2);
  EXPECT_EQ(corner(weights.final_norm), 3);
  EXPECT_EQ(corner(weights.embedding_norm), 4);

  add("model.mtp_layers.0.gate.weight", {kHidden});
  write(target_);
  EXPECT_THAT(error_of([&] { load(config, origin); }), HasSubstr("gate.weight in"));
}

TEST_F(HeadWeightsTest, ACheckpointThatWasSavedWithoutItsMtpLayerSaysSo) {
  set_target(R"("model_type":"qwen3_5_text","mtp_num_hidden_layers":1)");
  add("model.norm.weight", {kHidden});
  write(target_);
  const ModelConfig model = read_model_config(target_.path());
  EXPECT_FALSE(has_native_mtp(model, LoadFormat::kSafetensors));
  EXPECT_THAT(error_of([&] { read_native_mtp(LoadFormat::kSafetensors); }),
              HasSubstr("has no tensor mtp.fc.weight: it was saved without its MTP layer"));
  add("mtp.fc.weight", {kHidden, int64_t{2} * kHidden});
  write(target_);
  EXPECT_TRUE(has_native_mtp(model, LoadFormat::kSafetensors));
}

TEST_F(HeadWeightsTest, SpeculatorsMtp) {
  add_mtp("mtp_layers.0.", LayerKind::kQwen3);
  write(head_);
  const HeadWeights weights =
      load(speculators("mtp", "", R"("model_type":"qwen3","num_hidden_layers":12)"));
  EXPECT_EQ(weights.layers.size(), 1);
  EXPECT_EQ(corner(weights.embedding_norm), 4);
}

TEST_F(HeadWeightsTest, RefusesEarlierEagles) {
  add("fc.weight", {kHidden, kHidden});
  write(head_);
  EXPECT_THAT(error_of([&] { load(layers()); }), HasSubstr("EAGLE-1 or EAGLE-2"));
}

TEST_F(HeadWeightsTest, RandomWeightsNeedOnlyTheConfig) {
  const HeadWeights weights =
      load(speculators("dspark", R"("draft_vocab_size":5)"), 0, 1, LoadFormat::kRandom);
  EXPECT_THAT(weights.head_ids, testing::Optional(ElementsAre(0, 20, 40, 60, 80)));
  EXPECT_NE(corner(weights.head), 0);
  EXPECT_THAT(first_column(weights.head.slice(5, 27)), Each(0));
  EXPECT_THAT(first_column(weights.confidence_hidden.slice(1, 7)), Each(0));
  EXPECT_TRUE(weights.mask_embedding.present());
  const HeadConfig config = read(speculators("dspark"));
  EXPECT_TRUE(config.decoder.layers.at(0).attention().qk_norm);  // though model_type is llama
}

}  // namespace
}  // namespace outrider
