#include "engine/resolve.h"

#include <gmock/gmock.h>

#include "tests/engine/support/rig.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/errors.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

Resolution resolve_for_cpu(EngineOptions options) {
  if (!options.device) options.device = DeviceKind::kCpu;
  return resolve(options, GpuPolicy::kAssumed);
}

std::string refusal_of(const EngineOptions& options) {
  return error_of([&] { resolve_for_cpu(options); });
}

TEST(Resolve, TakesItsDefaultsFromTheCheckpoints) {
  const TinyModel target;
  const TinyModel draft({.layers = 1, .max_positions = 100});
  const Resolution resolution = resolve_for_cpu(tiny_options(target.save(), draft.save()));
  EXPECT_EQ(resolution.config.dtype, DType::kBFloat16);
  EXPECT_EQ(resolution.config.max_model_len, 1024);
  EXPECT_EQ(resolution.config.max_draft_len, 100);
  EXPECT_THAT(resolution.notes, Contains(HasSubstr("ends at 100 tokens")));
  // Three layers in all, keys and values, three heads of 32, two bytes.
  EXPECT_EQ(resolution.memory.kv_bytes_per_token, 3 * 2 * 3 * 32 * 2);
}

TEST(Resolve, GemmaNeverRunsInFloat16) {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "gemma4", "dtype": "float16", "vocab_size": 64,
      "hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 64})");
  EngineOptions options{.model_folder = folder.path(), .load_format = LoadFormat::kRandom};
  const Resolution resolution = resolve_for_cpu(options);
  EXPECT_EQ(resolution.config.dtype, DType::kBFloat16);
  EXPECT_THAT(resolution.notes, Contains(HasSubstr("overflow float16")));
  options.dtype = DType::kFloat16;
  EXPECT_THAT(refusal_of(options), HasSubstr("dtype: the activations of gemma4 overflow float16"));
}

TEST(Resolve, ARankHoldsOnlyItsShard) {
  const TinyModel model;
  EngineOptions options = tiny_options(model.save());
  const size_t whole = resolve_for_cpu(options).memory.weight_bytes;
  options.tensor_parallel_size = 3;
  EXPECT_LT(resolve_for_cpu(options).memory.weight_bytes, whole * 0.4);
}

TEST(Resolve, AccountsForEveryTensor) {
  const TinyModel target;
  TinyModel draft;
  const auto refusal = [&] { return refusal_of(tiny_options(target.save(), draft.save())); };
  const auto head = draft.tensors.extract("lm_head.weight");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("speculative_config.model: " + draft.save()),
                               HasSubstr("no tensor lm_head.weight")));
  draft.tensors["lm_head.weight"] = head.mapped();
  draft.tensors["extra"] = {"model.layers.0.mlp.up_proj.bias", {2}, {0, 0}};
  EXPECT_THAT(refusal(), HasSubstr("up_proj.bias in model.safetensors has no place"));
  draft.tensors["extra"].name = "model.layers.0.self_attn.rotary_emb.inv_freq";
  EXPECT_EQ(refusal(), "(no error)");
  draft.tensors["model.norm.weight"].shape = {2, 32};
  EXPECT_THAT(refusal(), HasSubstr("model.norm.weight in model.safetensors has the shape [2, 32], "
                                   "but config.json implies [64]"));
}

TEST(Resolve, TheGpuTakesNormBeforeFcAtTheWidthOfA70b) {
  const TempFolder folder;
  const std::string layers = R"("model_type": "llama", "vocab_size": 64, "hidden_size": 8192,
      "intermediate_size": 64, "num_attention_heads": 1, "head_dim": 64)";
  folder.write("target/config.json", concat("{", layers, R"(, "num_hidden_layers": 12})"));
  const auto refusal = [&](const char* taps) {
    folder.write("head/config.json",
                 concat(R"({"speculators_model_type": "eagle3", "draft_vocab_size": 64,
                     "norm_before_fc": true, "eagle_aux_hidden_state_layer_ids": )",
                        taps, R"(, "transformer_layer_config": {)", layers,
                        R"(, "num_hidden_layers": 1}})"));
    return refusal_of(
        {.model_folder = folder.path() / "target",
         .load_format = LoadFormat::kRandom,
         .device = DeviceKind::kCuda,
         .speculation = {.method = DraftMethod::kEagle3, .model_folder = folder.path() / "head"}});
  };
  EXPECT_EQ(refusal("[2, 6, 9]"), "(no error)");
  EXPECT_THAT(refusal("[1, 2, 3, 4, 5]"),
              HasSubstr("norm_before_fc asks for a norm of 40960 values"));
}

TEST(Resolve, GivesAHybridItsStatesAndRefusesOneAsADraftModel) {
  const TinyModel hybrid({.delta_dim = 16});
  EngineOptions options = tiny_options(hybrid.save());
  const Resolution resolution = resolve_for_cpu(options);
  // Six heads of 16 by 16 floats, and a ring.
  EXPECT_GT(resolution.memory.state_bytes, 6 * 16 * 16 * 4);
  EXPECT_EQ(resolution.memory.kv_bytes_per_token, 2 * 3 * 32 * 2);
  EXPECT_EQ(resolution.config.recurrent_states, 8);
  options.recurrent_states = 3;
  EXPECT_THAT(resolve_for_cpu(options).warnings, Contains(HasSubstr("only 3 sequences")));
  EXPECT_THAT(refusal_of(tiny_options(hybrid.save(), hybrid.save())),
              HasSubstr("a draft model cannot have recurrent layers"));
}

TEST(Resolve, RefusesWhatCannotRunByKey) {
  const TinyModel target;
  const TinyModel narrow({.vocab_size = 200});
  const auto refusal = [&](const auto& change) {
    EngineOptions options = tiny_options(target.save());
    change(options);
    return refusal_of(options);
  };
  EXPECT_THAT(refusal_of(tiny_options(target.save(), narrow.save())),
              HasSubstr("vocab_size is 200"));
  EXPECT_THAT(refusal([](auto& options) { options.tensor_parallel_size = 7; }),
              HasSubstr("only 6 attention heads"));
  EXPECT_THAT(refusal([](auto& options) { options.max_model_len = 2000; }),
              HasSubstr("max_position_embeddings is 1024"));
  EXPECT_THAT(refusal([](auto& options) {
                options.max_model_len = options.kv_cache_tokens.emplace(64) + 1;
              }),
              HasSubstr("kv_cache_tokens is 64"));
  EXPECT_THAT(refusal([](auto& options) { options.kv_cache_tokens = int64_t{1} << 40; }),
              HasSubstr("but this machine has"));
  EXPECT_THAT(refusal([](auto& options) { options.devices = {0}; }), HasSubstr("device is cpu"));
  EXPECT_THAT(refusal([](auto& options) {
                options.device = DeviceKind::kCuda;
                options.devices = {0, 0};
              }),
              HasSubstr("tensor_parallel_size is 1"));
  EXPECT_THAT(refusal([](auto& options) {
                options.device = DeviceKind::kCuda;
                options.dtype = DType::kFloat32;
              }),
              HasSubstr("float32 runs on the CPU only"));
}

}  // namespace
}  // namespace outrider
