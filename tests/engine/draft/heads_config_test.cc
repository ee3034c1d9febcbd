#include "tests/engine/draft/heads_fixture.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using HeadConfigTest = HeadsTest;

TEST_F(HeadConfigTest, DetectsTheMethod) {
  const std::pair<std::string, DraftMethod> cases[] = {
      {layers(R"("architectures":["LlamaForCausalLM"])"), DraftMethod::kDraftModel},
      {layers(R"("model_type":"mimo","num_nextn_predict_layers":1)"), DraftMethod::kMtp},
      {layers(R"("architectures":["LlamaForCausalLMEagle3"])"), DraftMethod::kEagle3},
      {original(), DraftMethod::kEagle3},
      {zlab(R"("draft_vocab_size":100)"), DraftMethod::kDflash},
      {deepspec("Eagle3"), DraftMethod::kEagle3},
      {deepspec("DSpark", R"("markov_rank":0)"), DraftMethod::kDflash},
      {deepspec("DSpark", R"("markov_rank":8)"), DraftMethod::kDspark},
      {speculators("eagle3"), DraftMethod::kEagle3},
      {speculators("dflash"), DraftMethod::kDflash},
      {speculators("dflash2"), DraftMethod::kDflash},
      {speculators("dspark"), DraftMethod::kDspark},
      {zlab(R"("architectures":["QwenDFlashDraftModel"])"), DraftMethod::kDflash},
      {zlab(R"("architectures":["DSparkDraftModel"],"dflash_config":{"markov_rank":8})"),
       DraftMethod::kDspark},
      {speculators("mtp"), DraftMethod::kMtp}};
  for (const auto& [config, method] : cases) {
    head_.write("config.json", config);
    EXPECT_EQ(detect_draft_method(head_.path(), LoadFormat::kRandom), method) << config;
  }
}

TEST_F(HeadConfigTest, EachLayoutNumbersItsTapsInItsOwnWay) {
  const std::string listed = R"("eagle_aux_hidden_state_layer_ids":[0,5])";
  const std::string unlisted = R"("dflash_config":{"mask_token_id":0},"num_hidden_layers":)";
  const std::pair<std::string, std::vector<int>> cases[] = {
      {original(), {2, 6, 9}},
      {original(R"("eagle_config":)" + object(listed, "")), {1, 6}},
      {speculators("eagle3"), {2, 6, 9}},
      {speculators("eagle3", listed), {0, 5}},
      {speculators("dflash", R"("aux_hidden_state_layer_ids":[1,12])"), {1, 12}},
      {deepspec("Eagle3"), {2, 10}},
      {deepspec("DSpark", R"("target_layer_ids":[-1,10])"), {0, 11}},
      {zlab(), {2, 10}},
      {zlab(unlisted + "1"), {7}},
      {zlab(unlisted + "4"), {2, 5, 7, 10}}};
  for (const auto& [config, taps] : cases) EXPECT_EQ(read(config).taps, taps) << config;

  set_target(R"("num_hidden_layers":7)");  // the middle layer is 2.5, which Python rounds down
  EXPECT_THAT(read(zlab(unlisted + R"(3,"num_target_layers":7)")).taps, ElementsAre(2, 3, 5));
}

TEST_F(HeadConfigTest, AHeadThatKeepsGptOssModelTypeHasPlainLayersWithBiases) {
  const LayerSpec layer =
      read(zlab(R"("model_type":"gpt_oss","attention_bias":true)")).decoder.layers.front();
  EXPECT_TRUE(std::holds_alternative<MlpSpec>(layer.feed_forward));
  const AttentionSpec& attention = layer.attention();
  EXPECT_TRUE(attention.qk_norm && attention.qkv_bias && attention.output_bias);
  EXPECT_TRUE(!attention.has_sinks && attention.window == 0);
}

TEST_F(HeadConfigTest, BlockRowsFirstDraftRowAndDefaultDrafts) {
  const std::string suggestion = R"("speculators_config":{"default_proposal_method":"b",
      "proposal_methods":[{"proposal_type":"a","speculative_tokens":1},
                          {"proposal_type":"b","speculative_tokens":9}]})";
  const std::pair<std::string, std::vector<int>> cases[] = {
      {original(), {0, 0, 4}},
      {speculators("eagle3", suggestion), {0, 0, 9}},
      {zlab(), {16, 1, 15}},
      {zlab(R"("block_size":null,"dflash_config":{"block_size":32,"mask_token_id":0})"),
       {32, 1, kMaxDrafts}},
      {deepspec("DSpark"), {7, 0, 7}},
      {speculators("dflash", suggestion), {8, 1, 7}},
      {speculators("dflash", R"("sample_from_anchor":true)"), {8, 0, 8}},
      {speculators("dspark"), {8, 0, 8}},
      {speculators("dspark", R"("sample_from_anchor":false)"), {8, 1, 7}}};
  for (const auto& [text, expected] : cases) {
    const HeadConfig config = read(text);
    EXPECT_EQ((std::vector{config.block_rows, config.first_draft_row, config.default_drafts}),
              expected)
        << text;
  }
}

TEST_F(HeadConfigTest, WiringOfChainHeads) {
  const auto wiring = [](const HeadConfig& config) {
    return std::vector{config.residual_is_normed, config.feeds_back_normed, config.hidden_first,
                       config.blanks_first_embedding};
  };
  EXPECT_THAT(wiring(read(original())), ElementsAre(false, false, false, false));
  EXPECT_THAT(wiring(read(speculators("eagle3", R"("norm_before_residual":true)"))),
              ElementsAre(true, false, false, false));
  EXPECT_THAT(wiring(read(speculators("eagle3", R"("norm_output":true)"))),
              ElementsAre(false, true, false, false));
  EXPECT_THAT(
      wiring(read(speculators("mtp", "", R"("model_type":"qwen3","num_hidden_layers":12)"))),
      ElementsAre(false, true, false, false));

  set_target(R"("model_type":"mimo","num_nextn_predict_layers":2)");
  const HeadConfig native = read_native_mtp(LoadFormat::kRandom);
  EXPECT_THAT(wiring(native), ElementsAre(false, true, true, true));
  EXPECT_THAT(native.taps, ElementsAre(12));
  EXPECT_EQ(native.decoder.layer_count(), 1);
  EXPECT_FALSE(native.taps_after_final_norm);
  EXPECT_TRUE(read_native_mtp(LoadFormat::kRandom, true).taps_after_final_norm);
}

TEST_F(HeadConfigTest, WindowsAndCausalLayers) {
  const std::string two = R"("num_hidden_layers":2,"sliding_window":9)";
  const std::string mixed = two + R"(,"layer_types":["sliding_attention","full_attention"])";
  const auto options = [](const char* keys) {
    return concat(R"(,"dflash_config":{"mask_token_id":0,)", keys, "}");
  };
  // Each layer's window, and "c" if it is causal.
  const std::pair<std::string, const char*> cases[] = {
      {zlab(two), "0 0 "},
      {zlab(mixed), "9c 0 "},
      {zlab(mixed + R"(,"is_causal":false)" + options(R"("causal":true)")), "9 0 "},
      {zlab(mixed + options(R"("causal":true)")), "9c 0c "},
      {zlab(two + options(R"("use_swa":true,"swa_window_size":5)")), "5 5 "},
      {zlab(two + R"(,"use_sliding_window":true,"max_window_layers":1)"), "0 9c "},
      {deepspec("DSpark", mixed), "9c 0 "},
      {speculators("dspark", "", mixed), "9c 0 "},
      {speculators("dflash", R"("sliding_window_non_causal":true)", mixed), "9 0 "},
      {speculators("dflash2", "", mixed), "9 0 "},
      {speculators("eagle3", "", mixed), "9 0 "}};
  for (const auto& [text, expected] : cases) {
    std::string layers;
    for (const LayerSpec& layer : read(text).decoder.layers) {
      layers += concat(layer.attention().window, layer.attention().causal ? "c " : " ");
    }
    EXPECT_EQ(layers, expected) << text;
  }
}

TEST_F(HeadConfigTest, AHybridsMtpLayerAttendsAndReadsTheNormedState) {
  const std::string hybrid = R"("model_type":"qwen3_5_text","mtp_num_hidden_layers":1,)";
  set_target(hybrid + R"("num_hidden_layers":6)");  // whose last layer is recurrent
  EXPECT_EQ(detect_draft_method(target_.path(), LoadFormat::kRandom), DraftMethod::kMtp);
  const HeadConfig config = read_native_mtp(LoadFormat::kRandom);
  ASSERT_EQ(config.decoder.layer_count(), 1);
  EXPECT_TRUE(config.decoder.layers[0].attention().has_gate);
  EXPECT_TRUE(config.taps_after_final_norm);
  EXPECT_THAT(error_of([&] { read(layers(hybrid + R"("num_hidden_layers":4)")); }),
              HasSubstr("cannot be a draft model"));
}

TEST_F(HeadConfigTest, AHeadKeepsItsOwnRope) {
  set_target(R"("rope_theta":500000)");
  EXPECT_EQ(read(original()).decoder.rope.theta, 10000);
  EXPECT_EQ(read(speculators("eagle3", "", R"("rope_theta":99)")).decoder.rope.theta, 99);
}

TEST_F(HeadConfigTest, AnAssistantReadsTheTargetsLastUnsharedLayerOfEachType) {
  set_target(concat(kGemma, R"(,"num_kv_shared_layers":3)"));
  const HeadConfig config = read(assistant("", R"("sliding_window":64)"));
  EXPECT_TRUE(config.method == DraftMethod::kMtp && config.is_assistant);
  EXPECT_EQ(config.decoder.layers[0].attention().kv_source, 8);
  EXPECT_EQ(config.decoder.layers[0].attention().window, 8);
  EXPECT_EQ(config.decoder.layers[1].attention().kv_source, 5);
}

TEST_F(HeadConfigTest, RefusesAnAssistantThatDoesNotFit) {
  EXPECT_THAT(error_of([&] { read(assistant()); }), HasSubstr("the target's sliding layers lack"));
  set_target(kGemma);
  const std::pair<std::string, const char*> cases[] = {
      {assistant(R"("backbone_hidden_size":32)"), "backbone_hidden_size is 32"},
      {assistant("", R"("global_head_dim":32)"), "the target's full layers lack"},
      {assistant("", R"("model_type":"llama")"), R"(model_type is "llama")"},
      {assistant("", R"("hidden_size_per_layer_input":8)"), "hidden_size_per_layer_input is 8"},
      {assistant(R"("use_ordered_embeddings":true,"num_centroids":8)"), "must divide vocab_size"},
      {zlab(kGemma), "only its assistant is supported"}};
  for (const auto& test : cases) {
    EXPECT_THAT(error_of([&] { read(test.first); }), HasSubstr(test.second));
  }
}

TEST_F(HeadConfigTest, RefusesByKey) {
  const std::pair<std::string, const char*> cases[] = {
      {layers(), "holds an ordinary language model"},
      {speculators("peagle"), R"(speculators_model_type is "peagle")"},
      {speculators("dflash2", R"("draft_vocab_size":50)"), "DFlash 2 needs the target's whole"},
      {speculators("dflash2", R"("conv_group_size":5)"), "conv_group_size is 5: it must divide"},
      {speculators("dflash2", R"("conv_kernel_size":9)"), "conv_kernel_size is 9"},
      {speculators("dflash2", R"("selector_top_k":65)"), "selector_top_k is 65"},
      {speculators("dflash2", R"("selector_rank":12)"), "selector_rank is 12"},
      {speculators("eagle3", R"("transformer_layer_config":null)"), "transformer_layer_config is"},
      {speculators("eagle3", "", R"("vocab_size":99)"), "config.vocab_size is 99: the target's"},
      {speculators("eagle3", R"("fc_norm":true,"norm_before_fc":true)"), "fc_norm is true"},
      {speculators("eagle3", R"("eagle_aux_hidden_state_layer_ids":[13])"), "ids[0] is 13"},
      {speculators("mtp", "", R"("model_type":"qwen2")"), R"(model_type is "qwen2")"},
      {speculators("dflash", "", R"("model_type":"qwen3_5_text","num_hidden_layers":4)"),
       "must all be attention layers"},
      {zlab(R"("layer_types":["sliding_attention"],"sliding_window":null)"),
       "sliding_window is null"},
      {zlab(R"("layer_types":["full_attention","full_attention"])"), "a type for each of the 1"},
      {speculators("mtp", "", R"("model_type":"qwen3")"), "num_hidden_layers is 1"},
      {speculators("dflash", R"("mask_token_id":null)"), "mask_token_id is null"},
      {speculators("dflash", R"("block_size":1)"), "block_size is 1"},
      {speculators("dspark", R"("markov_head_type":"gated")"), R"(markov_head_type is "gated")"},
      {speculators("dspark", R"("markov_rank":0)"), "confidence_head_with_markov is"},
      {original(R"("hidden_size":32)"), "hidden_size is 32: the target's is 16"},
      {original(R"("target_hidden_size":32)"), "target_hidden_size is 32"},
      {original(R"("draft_vocab_size":101)"), "draft_vocab_size is 101"},
      {original(R"("is_causal":false)"), "is_causal is false"},
      {original(R"("eagle_config":{"use_aux_hidden_state":false})"), "use_aux_hidden_state"},
      {deepspec("Eagle3", R"("target_layer_ids":[11])"), "ids[0] is 11"},
      {deepspec("Eagle3", R"("target_layer_ids":[3,1])"), "ascending"},
      {deepspec("DSpark", R"("target_layer_ids":[])"), "expected a list"},
      {deepspec("DSpark", R"("markov_rank":8,"markov_head_type":"rnn")"), R"(type is "rnn")"},
      {deepspec("DSpark", R"("markov_rank":12)"), "markov_rank is 12"},
      {deepspec("DSpark", R"("mask_token_id":100)"), "mask_token_id is 100"},
      {zlab(R"("hidden_size":32)"), "hidden_size is 32"},
      {zlab(R"("num_target_layers":36)"), "num_target_layers is 36: the target has 12"},
      {zlab(R"("mlp_bias":true)"), "mlp_bias is true"},
      {zlab(R"("architectures":["DFlash2DraftModel"])"), "dflash_config.conv_kernel_size is"},
      {zlab(R"("architectures":["QwenDFlareDraftModel"])"), "the supported kinds of DFlash"},
      {zlab(R"("dflash_config":{"projector_type":"domino"})"), R"(its key "projector_type")"},
      {zlab(R"("dflash_config":{"output_multiplier":2})"), R"(its key "output_multiplier")"},
      {zlab(R"("dflash_config":{"selector_rank":4})"), R"(its key "selector_rank")"}};
  for (const auto& test : cases) {
    EXPECT_THAT(error_of([&] { read(test.first); }), HasSubstr(test.second));
  }

  const auto native_error = [&] { return error_of([&] { read_native_mtp(LoadFormat::kRandom); }); };
  EXPECT_THAT(native_error(), HasSubstr("llama has no MTP layers"));
  set_target(R"("model_type":"mimo","num_hidden_layers":4)");
  EXPECT_THAT(native_error(), HasSubstr("num_nextn_predict_layers is 0"));
  EXPECT_THAT(error_of([&] { read(original()); }), HasSubstr("do not suit a target of only 4"));
}

}  // namespace
}  // namespace outrider
