#include "engine/model/model_config.h"

#include <gmock/gmock.h>

#include "engine/checkpoint/config_field.h"
#include "tests/support/errors.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

ModelConfig config_of(const std::string& model_type, const std::string& keys = "") {
  const TempFolder folder;
  folder.write("config.json",
               concat(R"({"model_type":")", model_type, keys.empty() ? "\"" : "\",", keys, "}"));
  return read_model_config(folder.path());
}

std::vector<int> sizes_of(const ModelConfig& config) {
  const AttentionSpec& attention = *config.find_attention();
  const auto& mlp = config.layers.back().feed_forward;
  return {config.vocab_size,    config.hidden_size,    std::get<MlpSpec>(mlp).width,
          config.layer_count(), attention.query_heads, attention.kv_heads,
          attention.head_dim,   config.max_positions};
}

AttentionSpec attention_of(const ModelConfig& config) { return config.layers.back().attention(); }

TEST(ModelConfigTest, ReadsEveryKey) {
  const ModelConfig config = config_of("llama", R"(
      "vocab_size": 49152, "hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 30,
      "num_attention_heads": 15, "num_key_value_heads": 5, "max_position_embeddings": 8192,
      "rms_norm_eps": 1e-05, "rope_scaling": null, "rope_theta": 100000, "hidden_act": "silu",
      "tie_word_embeddings": true, "torch_dtype": "bfloat16", "eos_token_id": 7,
      "attention_bias": false, "mlp_bias": false, "an_unknown_key": {})");
  EXPECT_EQ(config.model_type, "llama");
  EXPECT_THAT(sizes_of(config), ElementsAre(49152, 960, 2560, 30, 15, 5, 64, 8192));
  EXPECT_EQ(config.norm_epsilon, 1e-5F);
  EXPECT_EQ(config.rope.type, RopeConfig::Type::kDefault);
  EXPECT_EQ(config.rope.theta, 100000);
  EXPECT_TRUE(config.tied_embeddings);
  EXPECT_EQ(config.dtype, DType::kBFloat16);
  EXPECT_THAT(config.eos_token_ids, ElementsAre(7));
}

TEST(ModelConfigTest, AbsentKeysTakeTheDefaultsOfTransformers) {
  const ModelConfig llama = config_of("llama");
  EXPECT_THAT(sizes_of(llama), ElementsAre(32000, 4096, 11008, 32, 32, 32, 128, 2048));
  EXPECT_THAT(llama.eos_token_ids, ElementsAre(2));
  EXPECT_EQ(llama.norm_epsilon, 1e-6F);
  EXPECT_EQ(llama.rope.theta, 10000);
  EXPECT_EQ(llama.dtype, std::nullopt);
  EXPECT_FALSE(llama.tied_embeddings || attention_of(llama).qkv_bias ||
               attention_of(llama).qk_norm);

  EXPECT_THAT(sizes_of(config_of("mistral")),
              ElementsAre(32000, 4096, 14336, 32, 32, 8, 128, 131072));

  const std::string many_heads = R"("num_attention_heads": 64)";
  EXPECT_EQ(attention_of(config_of("llama", many_heads)).kv_heads, 64);
  const ModelConfig qwen2 = config_of("qwen2", many_heads);
  EXPECT_THAT(sizes_of(qwen2), ElementsAre(151936, 4096, 22016, 32, 64, 32, 64, 32768));
  EXPECT_TRUE(attention_of(qwen2).qkv_bias && !attention_of(qwen2).qk_norm &&
              qwen2.eos_token_ids.empty());
  const ModelConfig qwen3 = config_of("qwen3", many_heads);
  EXPECT_THAT(sizes_of(qwen3), ElementsAre(151936, 4096, 22016, 32, 64, 32, 128, 32768));
  EXPECT_TRUE(!attention_of(qwen3).qkv_bias && attention_of(qwen3).qk_norm &&
              qwen3.eos_token_ids.empty());
  EXPECT_EQ(
      attention_of(config_of("qwen2", many_heads + R"(, "num_key_value_heads": null)")).kv_heads,
      64);
}

TEST(ModelConfigTest, ReadsEachSpellingOfAKey) {
  EXPECT_THAT(config_of("llama", R"("eos_token_id": [9, 0])").eos_token_ids, ElementsAre(9, 0));
  EXPECT_THAT(config_of("llama", R"("eos_token_id": null)").eos_token_ids, ElementsAre());
  EXPECT_EQ(attention_of(config_of("llama", R"("head_dim": 32)")).head_dim, 32);
  EXPECT_EQ(attention_of(config_of("llama", R"("head_dim": null)")).head_dim, 128);
  EXPECT_EQ(config_of("llama", R"("dtype": "float16", "torch_dtype": "float32")").dtype,
            DType::kFloat16);
  EXPECT_EQ(config_of("llama", R"("dtype": null, "torch_dtype": "float32")").dtype,
            DType::kFloat32);
}

TEST(ModelConfigTest, FindsThetaWhereverItIs) {
  for (const char* keys :
       {R"("rope_theta": 5e5)", R"("rope_parameters": {"rope_theta": 5e5, "rope_type": "default"})",
        R"("rope_theta": 5e5, "rope_parameters": {"rope_type": "default"})",
        R"("rope_theta": 7, "rope_parameters": {"rope_theta": 5e5}, "rope_scaling": {})",
        R"("rope_parameters": {"rope_theta": 5e5}, "rope_scaling": {"type": "default"})"}) {
    EXPECT_EQ(config_of("qwen3", keys).rope.theta, 5e5) << keys;
  }
}

TEST(ModelConfigTest, ReadsLlama3ScalingInEachSpelling) {
  const std::string factors = R"("factor": 32.0, "low_freq_factor": 2, "high_freq_factor": 5)";
  for (const char* start : {R"("rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3",)",
                            R"("rope_theta": 5e5, "rope_scaling": {"type": "llama3",)",
                            R"("rope_parameters": {"rope_theta": 5e5, "rope_type": "llama3",)"}) {
    const RopeConfig rope =
        config_of("llama", start + factors + R"(, "original_max_position_embeddings": 512})").rope;
    EXPECT_EQ(rope.type, RopeConfig::Type::kLlama3);
    EXPECT_THAT((std::vector{rope.theta, rope.factor, rope.slow_turns, rope.fast_turns}),
                ElementsAre(5e5, 32, 2, 5));
    EXPECT_EQ(rope.original_max_positions, 512);
    EXPECT_EQ(config_of("llama", start + factors + "}").rope.original_max_positions, 2048);
  }
}

TEST(ModelConfigTest, AcceptsFeaturesThatAreSwitchedOff) {
  for (const char* keys :
       {R"("sliding_window": 1024, "use_sliding_window": false, "max_window_layers": 1)",
        R"("sliding_window": null, "use_sliding_window": true)",
        R"("use_sliding_window": true, "max_window_layers": 32)",
        R"("num_hidden_layers": 1, "layer_types": ["full_attention"])",
        R"("partial_rotary_factor": 1.0, "quantization_config": null, "attention_bias": true)"}) {
    EXPECT_EQ(config_of("qwen2", keys).find_attention()->window, 0) << keys;
  }
}

TEST(ModelConfigTest, LinearScalingAndYarnLengthenTheContext) {
  const std::pair<const char*, int> cases[] = {
      {R"({"type": "linear", "factor": 2})", 81920},
      {R"({"type": "yarn", "factor": 2})", 81920},
      {R"({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768})",
       131072},
      {R"({"type": "yarn", "factor": null, "original_max_position_embeddings": 4096})", 40960},
      {R"({"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4})", 40960}};
  for (const auto& [scaling, positions] : cases) {
    const std::string keys =
        concat(R"("max_position_embeddings": 40960, "rope_scaling": )", scaling);
    EXPECT_EQ(config_of("qwen3", keys).max_positions, positions) << scaling;
  }
}

TEST(ModelConfigTest, YarnsAttnFactorIsIgnoredAsInTransformers) {
  const auto factor_with = [](const char* more) {
    const std::string keys = concat(R"("rope_scaling": {"type": "yarn", "factor": 4)", more, '}');
    return config_of("qwen3", keys).rope.attention_factor;
  };
  EXPECT_EQ(factor_with(R"(, "attn_factor": 0.878, "extrapolation_factor": 2)"), factor_with(""));
}

TEST(ModelConfigTest, EachFamilyChoosesItsSlidingLayersAsTransformersDoes) {
  const std::string on = R"("sliding_window": 64, "use_sliding_window": true, )";
  const std::string listed =
      R"("layer_types": ["sliding_attention", "full_attention", "sliding_attention"], )";
  const std::tuple<const char*, std::string, std::vector<int>> cases[] = {
      {"mistral", "", {4096, 4096, 4096}},
      {"mistral", R"("sliding_window": null, )", {0, 0, 0}},
      {"mistral", R"("sliding_window": 131072, )", {0, 0, 0}},  // the whole context
      {"mistral", listed, {4096, 0, 4096}},
      {"llama", "", {0, 0, 0}},
      {"llama", R"("sliding_window": 512, )", {512, 512, 512}},
      {"qwen2", R"("sliding_window": 64, "max_window_layers": 1, )", {0, 0, 0}},
      {"qwen2", on, {0, 0, 0}},
      {"qwen2", on + R"("max_window_layers": 1, )", {0, 64, 64}},
      {"qwen3", on + listed + R"("max_window_layers": 1, )", {64, 0, 64}},
      {"qwen3_moe", on + R"("max_window_layers": 1, )", {64, 64, 64}},
      {"qwen3_moe", listed, {0, 0, 0}},
      {"smollm3", on + R"("no_rope_layer_interval": 2, )", {0, 64, 0}}};
  for (const auto& [type, keys, expected] : cases) {
    const ModelConfig config = config_of(type, keys + R"("num_hidden_layers": 3)");
    std::vector<int> windows;
    for (const LayerSpec& layer : config.layers) windows.push_back(layer.attention().window);
    EXPECT_EQ(windows, expected) << type << ' ' << keys;
    EXPECT_EQ(config.max_positions, config_of(type, R"("sliding_window": null)").max_positions);
  }
}

TEST(ModelConfigTest, TheNewerFamiliesHaveDefaultsOfTheirOwn) {
  const ModelConfig smollm3 = config_of("smollm3");
  EXPECT_THAT(sizes_of(smollm3), ElementsAre(128256, 2048, 11008, 36, 16, 4, 128, 32768));
  EXPECT_TRUE(smollm3.tied_embeddings && smollm3.rope.theta == 2e6);
  EXPECT_TRUE(smollm3.layers[2].attention().uses_rope && !smollm3.layers[3].attention().uses_rope);

  const ModelConfig qwen = config_of("qwen3_moe");
  const auto& experts = std::get<ExpertsSpec>(qwen.layers.at(23).feed_forward);
  EXPECT_THAT(
      (std::vector{experts.experts, experts.top_k, experts.width, attention_of(qwen).head_dim}),
      ElementsAre(128, 8, 768, 64));
  EXPECT_TRUE(attention_of(qwen).qk_norm && !experts.renormalizes);
  EXPECT_EQ(attention_of(config_of("granitemoe")).scale, 1);
}

TEST(ModelConfigTest, ReadsAHybridFromItsTextConfig) {
  const ModelConfig config =
      config_of("qwen3_5", R"("tie_word_embeddings": true, "dtype": "float16",
      "text_config": {"num_hidden_layers": 8, "mtp_num_hidden_layers": 1, "eos_token_id": 7})");
  EXPECT_THAT(sizes_of(config), ElementsAre(248320, 4096, 12288, 8, 16, 4, 256, 32768));
  for (int layer = 0; layer < 8; ++layer) EXPECT_EQ(config.layers[layer].attends(), layer % 4 == 3);
  EXPECT_TRUE(config.tied_embeddings && config.is_recurrent() && config.dtype == DType::kFloat16);
  EXPECT_THAT((std::vector{config.rotated_dim(attention_of(config)), config.mtp_layers,
                           config.eos_token_ids.at(0)}),
              ElementsAre(64, 1, 7));
  EXPECT_EQ(config_of("qwen3_5_moe_text").model_type, "qwen3_5_moe");
}

TEST(ModelConfigTest, GemmaHasTheDefaultsOfTransformers) {
  const ModelConfig config = config_of("gemma4_text", R"("num_kv_shared_layers": 10)");
  EXPECT_THAT(sizes_of(config), ElementsAre(262144, 2304, 9216, 30, 8, 4, 512, 131072));
  const AttentionSpec& sliding = config.layers[28].attention();
  const AttentionSpec& full = config.layers[23].attention();
  EXPECT_THAT((std::vector{sliding.window, sliding.head_dim, config.rotated_dim(sliding),
                           full.window, config.rotated_dim(full), config.layer_embedding_width}),
              ElementsAre(512, 256, 256, 0, 128, 256));
  EXPECT_TRUE(sliding.kv_source == 19 && full.kv_source == 17);
  EXPECT_TRUE(config.rope_of(sliding).theta == 1e4 && config.rope_of(full).theta == 1e6);
  const ModelConfig unified = config_of("gemma4_unified", R"("text_config": {})");
  EXPECT_THAT((std::vector{unified.layers[0].attention().window, unified.max_positions,
                           unified.layer_embedding_width}),
              ElementsAre(1024, 262144, 0));
}

TEST(ModelConfigTest, GemmasGlobalKvHeadsCountOnlyWhereKeysAreValues) {
  const std::string heads = R"("num_global_key_value_heads": 2)";
  EXPECT_EQ(attention_of(config_of("gemma4", heads)).kv_heads, 4);
  EXPECT_EQ(attention_of(config_of("gemma4", heads + R"(, "attention_k_eq_v": true)")).kv_heads, 2);
  const ModelConfig saved =
      config_of("gemma4", R"("per_layer_config": {"05": {"num_key_value_heads": 1}})");
  EXPECT_EQ(saved.layers[5].attention().kv_heads, 1);
  EXPECT_EQ(attention_of(saved).head_dim, 256);
}

TEST(ModelConfigTest, RefusesByNameAQuantizationThatItLacks) {
  const std::string compressed =
      R"("quant_method": "compressed-tensors", "format": "float-quantized", )";
  const std::string group = compressed + R"("config_groups": {"a": )";
  const std::pair<std::string, std::string> cases[] = {
      {R"("quant_method": "bitsandbytes")", R"(quant_method is "bitsandbytes")"},
      {R"("quant_method": "gptq", "bits": 8)", "bits is 8"},
      {R"("quant_method": "gptq", "desc_act": true)", "desc_act is true"},
      {R"("quant_method": "gptq", "group_size": 16)", "group_size is 16"},
      {R"("quant_method": "gptq", "checkpoint_format": "marlin")",
       R"(checkpoint_format is "marlin")"},
      {R"("quant_method": "gptq", "dynamic": {"-:a": {}, "+:b": {"bits": 8}})",
       "dynamic.+:b.bits is 8"},
      {R"("quant_method": "awq", "version": "gemv")", R"(version is "gemv")"},
      {R"("quant_method": "awq", "w_bit": 3)", "w_bit is 3"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", R"(fmt is "e5m2")"},
      {R"("quant_method": "fp8", "expert_dtype": "fp4")", R"(expert_dtype is "fp4")"},
      {R"("quant_method": "fp8", "weight_block_size": [128])", "weight_block_size is"},
      {R"("quant_method": "fp8", "weight_block_size": [128, 0])", "weight_block_size[1] is 0"},
      {R"("quant_method": "modelopt", "quant_algo": "NVFP4_AWQ")", R"(quant_algo is "NVFP4_AWQ")"},
      {R"("quant_algo": "NVFP4", "group_size": 32)", "group_size is 32"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "MXFP8"}})",
       R"(quantized_layers.b.quant_algo is "MXFP8")"},
      {group + R"({"format": "int-quantized"}})", R"(config_groups.a.format is "int-quantized")"},
      {group + R"({"format": "pack-quantized", "weights": {"num_bits": 8}}})",
       "config_groups.a.weights.num_bits is 8"},
      {group + R"({"format": "pack-quantized", "weights": {"actorder": "group"}}})",
       R"(config_groups.a.weights.actorder is "group")"},
      {group + R"({"weights": {"type": "int"}}})", R"(config_groups.a.weights.type is "int")"},
      {group + R"({"weights": {"type": "float", "num_bits": 4}}})",
       "config_groups.a.weights.num_bits is 4"},
      {compressed + R"("sparsity_config": {"format": "sparse-24-bitmask"})",
       R"(sparsity_config.format is "sparse-24-bitmask")"},
      {compressed + R"("transform_config": {"config_groups": {}})",
       "transform_config is an object"}};
  for (const auto& test : cases) {
    EXPECT_THAT(error_of([&] {
                  config_of("llama", concat(R"("quantization_config": {)", test.first, "}"));
                }),
                HasSubstr("config.json: quantization_config." + test.second));
  }

  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "llama"})");
  folder.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "W4A16_AWQ"}})");
  EXPECT_THAT(error_of([&] { read_model_config(folder.path()); }),
              HasSubstr(R"(hf_quant_config.json: quantization.quant_algo is "W4A16_AWQ")"));
}

TEST(ModelConfigTest, RefusesByFileKeyAndValue) {
  const std::string llama3 = R"("rope_scaling": {"rope_type": "llama3", "low_freq_factor": 1,)";
  const std::string yarn = R"("rope_scaling": {"rope_type": "yarn", "factor": 4,)";
  const std::vector<std::array<std::string, 3>> cases = {
      {"gpt2", "", R"(model_type is "gpt2")"},
      {"llama", R"("hidden_act": "gelu")", R"(hidden_act is "gelu")"},
      {"qwen3_moe", R"("num_experts": 4)", "num_experts_per_tok is absent: 8 is more than the 4"},
      {"qwen3_moe", R"("num_local_experts": 2000)", "num_local_experts is 2000"},
      {"qwen3_5", R"("text_config": {"linear_conv_kernel_dim": 3})",
       "text_config.linear_conv_kernel_dim is 3"},
      {"qwen3_5_text", R"("output_gate_type": "sigmoid")", R"(output_gate_type is "sigmoid")"},
      {"qwen3_5_text", R"("linear_num_value_heads": 24)", "linear_num_value_heads is 24"},
      {"qwen3_5_text", R"("num_hidden_layers": 3)", "layer_types is absent: at least one"},
      {"qwen3_next", R"("layer_types": ["full_attention"])", "layer_types is"},
      {"qwen3_next", R"("num_hidden_layers": 1, "layer_types": ["mamba"])",
       R"(layer_types[0] is "mamba")"},
      {"qwen3_next", R"("partial_rotary_factor": 0.001)", "partial_rotary_factor is 0.001"},
      {"qwen3_moe", R"("hidden_act": "gelu_pytorch_tanh")", "hidden_act is"},
      {"gemma4", R"("hidden_activation": "relu")", R"(hidden_activation is "relu")"},
      {"gemma4", R"("use_bidirectional_attention": "all")", "use_bidirectional_attention is"},
      {"gemma4", R"("attention_bias": true)", "attention_bias is true"},
      {"gemma4", R"("layer_types": ["full_attention"])", "layer_types is"},
      {"gemma4", R"("num_kv_shared_layers": 26)", "num_kv_shared_layers is 26: layer 5"},
      {"gemma4", R"("num_kv_shared_layers": 30)", "num_kv_shared_layers is 30"},
      {"gemma4", R"("per_layer_config": {"30": {}})", "per_layer_config.30 is"},
      {"gemma4", R"("per_layer_config": {"5": {"sliding_window": 4}})",
       "per_layer_config.5.sliding_window is 4"},
      {"gemma4", R"("rope_parameters": {"rope_theta": 5})",
       "rope_parameters.sliding_attention.rope_theta is absent"},
      {"gemma4", R"("enable_moe_block": true)", "num_experts is absent"},
      {"gemma4", R"("vocab_size_per_layer_input": 8)", "vocab_size_per_layer_input is 8"},
      {"gemma4", R"("final_logit_softcapping": -1)", "final_logit_softcapping is -1"},
      {"granitemoe", R"("logits_scaling": 0)", "logits_scaling is 0"},
      {"smollm3", R"("no_rope_layers": [1, 0])", "no_rope_layers is"},
      {"llama", R"("mlp_bias": true)", "mlp_bias is true"},
      {"qwen3_5_text", R"("attention_bias": true)", "attention_bias is true"},
      {"gpt_oss", R"("rope_scaling": null)", "rope_scaling is null"},
      {"gpt_oss", R"("rope_scaling": {}, "swiglu_limit": 0)", "swiglu_limit is 0"},
      {"qwen3", R"("is_causal": false)", "is_causal is false"},
      {"mistral", R"("sliding_window": 0)", "sliding_window is 0"},
      {"qwen2", R"("layer_types": ["sliding_attention"])", "layer_types is an array"},
      {"qwen3", R"("layer_types": ["full_attention", "linear_attention"])",
       R"(layer_types[1] is "linear_attention")"},
      {"llama", R"("quantization_config": {"bits": 4})",
       "quantization_config.quant_method is absent"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
      {"llama", R"("rope_parameters": {"partial_rotary_factor": 0.5})",
       "rope_parameters.partial_rotary_factor is 0.5"},
      {"qwen2", R"("rope_scaling": {"type": "dynamic"})", R"(rope_scaling.type is "dynamic")"},
      {"llama", R"("rope_parameters": {"rope_type": "longrope"})",
       R"(rope_parameters.rope_type is "longrope")"},
      {"qwen2", R"("rope_scaling": {"type": "yarn"})", "rope_scaling.factor is absent"},
      {"llama", R"("rope_scaling": {"type": "linear", "factor": 0.5})",
       "rope_scaling.factor is 0.5"},
      {"qwen2", yarn + R"("beta_fast": 0.5})", "rope_scaling.beta_fast is 0.5"},
      {"qwen2", yarn + R"("attention_factor": 0})", "rope_scaling.attention_factor is 0"},
      {"qwen3", R"("rope_parameters": {"full_attention": {"rope_theta": 1e6}})",
       "rope_parameters.full_attention is an object"},
      {"llama", R"("rope_scaling": "llama3")", R"(rope_scaling is "llama3")"},
      {"llama", R"("rope_scaling": {"factor": 8})", "rope_scaling.rope_type is absent"},
      {"llama", llama3 + R"("high_freq_factor": 4})", "rope_scaling.factor is absent"},
      {"llama", llama3 + R"("high_freq_factor": 1, "factor": 8})",
       "rope_scaling.high_freq_factor is 1"},
      {"llama", R"("rope_theta": 0)", "rope_theta is 0"},
      {"llama", R"("torch_dtype": "int8")", R"(torch_dtype is "int8")"},
      {"llama", R"("vocab_size": 0)", "vocab_size is 0"},
      {"llama", R"("vocab_size": 1e30)", "vocab_size is 1e+30"},
      {"llama", R"("hidden_size": "4096\n")", R"(hidden_size is "4096\n")"},
      {"llama", R"("hidden_size": 4294971392)", "hidden_size is 4294971392"},
      {"llama", R"("intermediate_size": 100)", "intermediate_size is 100"},
      {"llama", R"("num_hidden_layers": 2.5)", "num_hidden_layers is 2.5"},
      {"llama", R"("num_attention_heads": 0)", "num_attention_heads is 0"},
      {"llama", R"("num_key_value_heads": 5)", "num_key_value_heads is 5"},
      {"qwen2", R"("num_attention_heads": 16)", "num_key_value_heads is absent: 32 KV heads"},
      {"llama", R"("hidden_size": 640)", "head_dim is absent: 20 is not a multiple of 8"},
      {"llama", R"("max_position_embeddings": -1)", "max_position_embeddings is -1"},
      {"llama", R"("rms_norm_eps": 0)", "rms_norm_eps is 0"},
      {"llama", R"("tie_word_embeddings": "yes")", R"(tie_word_embeddings is "yes")"},
      {"llama", R"("eos_token_id": [1, 32000])", "eos_token_id[1] is 32000"}};
  for (const auto& test : cases) {
    EXPECT_THAT(error_of([&] { config_of(test[0], test[1]); }),
                HasSubstr("config.json: " + test[2]));
  }
}

TEST(ModelConfigTest, RefusesAMissingOrBrokenFile) {
  const TempFolder folder;
  const auto error = [&] { return error_of([&] { read_model_config(folder.path()); }); };
  EXPECT_THAT(error(), HasSubstr("cannot read " + (folder.path() / "config.json").string()));
  folder.write("config.json", "{\n\"model_type\": }");
  EXPECT_THAT(error(), HasSubstr("config.json: parse error at line 2"));
  folder.write("config.json", "{}");
  EXPECT_THAT(error(), HasSubstr("config.json: model_type is absent"));
}

}  // namespace
}  // namespace outrider
