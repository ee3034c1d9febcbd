// step_bench SHAPE_FOLDER [--only NAME,...]
// Times steps with random weights beside their baselines, and prints the figures as JSON. The
// other shapes lie beside SHAPE_FOLDER.

#include <functional>
#include <iostream>
#include <map>

#include "bench/step/baseline.h"
#include "bench/step/invariance.h"
#include "bench/step/lone_rank.h"
#include "bench/step/step_timer.h"
#include "core/backend.h"
#include "engine/error_context.h"
#include "engine/model/blocks/experts.h"
#include "engine/resolve.h"
#include "engine/step/specs.h"

namespace outrider {
namespace {

constexpr int kShortContext = 512;
constexpr int kLongContext = 32768;
constexpr int kVerifiedDrafts = 7;
constexpr int kPrefillTokens = 2048;
constexpr int kPrefillTurns = 5;

EngineConfig bench_config(const std::string& folder, int sequences,
                          const SpeculationOptions& speculation = {},
                          Quantization quantization = Quantization::kNone) {
  return resolve({.model_folder = folder,
                  .load_format = LoadFormat::kRandom,
                  .device = DeviceKind::kCuda,
                  .max_model_len = kLongContext + 256,
                  .max_num_seqs = sequences,
                  .kv_cache_tokens = 80000,
                  .speculation = speculation,
                  .quantization = quantization},
                 GpuPolicy::kMustExist)
      .config;
}

// Lets steps verify drafts that no drafter made.
EngineConfig verifying(EngineConfig config) {
  config.speculation.max_drafts = kVerifiedDrafts;
  config.max_draft_len = config.max_model_len;
  return config;
}

// With the server's defaults for lookup and quantization.
SpeculationOptions drafting(const std::string& drafter, int drafts,
                            std::optional<DraftMethod> method = {}) {
  return {.method = method.value_or(DraftMethod::kDraftModel),
          .model_folder = drafter,
          .max_drafts = drafts,
          .detects_method = !method,
          .lookup = true,
          .quantization = DraftQuantization::kAuto};
}

class StepBench {
 public:
  StepBench(std::filesystem::path folder, std::string only)
      : folder_(std::move(folder)), only_(std::move(only)) {}

  void run() {
    const SpeculationOptions eagle3 = drafting(folder_.string() + "-eagle3", 4);
    time_target();
    time_drafter("eagle3", folder_, eagle3);
    const std::filesystem::path shapes = folder_.parent_path();
    time_drafter("dflash", shapes / "qwen3-8b", drafting(shapes / "qwen3-8b-dflash", 15));
    for (const int ranks : {2, 4, 8}) {
      time_shard(concat("plain_shard_of_", ranks), ranks, {});
      time_shard(concat("eagle3_shard_of_", ranks), ranks, eagle3);
    }
    time_fp8(eagle3);
    time_fp8_kv();
    time_experts("experts", shapes / "qwen3-30b-a3b");
    time_experts("experts_fp8", shapes / "qwen3-30b-a3b-fp8");
    const std::filesystem::path hybrid = shapes / "qwen3.5-27b-fp8";
    time_hybrid(hybrid);
    time_drafter("hybrid_mtp", hybrid, drafting(hybrid, 3, DraftMethod::kMtp));
    time_drafter("hybrid_dflash2", hybrid, drafting(shapes / "qwen3.5-27b-dflash2", 7));
    time_experts("hybrid_experts", shapes / "qwen3.5-35b-a3b-fp8");
    for (const std::string format : {"int4", "nvfp4"}) {
      time_four_bits(format, concat(folder_.string(), "-", format));
      check_promise("promise_" + format, concat(folder_.string(), "-", format));
    }
    const std::filesystem::path gemma = shapes / "gemma-4-31b-fp8";
    time_sliding("gemma", gemma);
    time_drafter("gemma_assistant", gemma, drafting(shapes / "gemma-4-31b-assistant", 3));
    time_sliding("gpt_oss", shapes / "gpt-oss-20b");
    check_promise("promise_gemma", gemma);
    check_promise("promise_gpt_oss", shapes / "gpt-oss-20b");
    check_promise("promise_hybrid", hybrid);
    check_promise("promise_hybrid_experts", shapes / "qwen3.5-35b-a3b-fp8");
    check_promise("promise", folder_);
    check_promise("promise_fp8", folder_, Quantization::kFp8);
    check_promise("promise_fp8_kv", folder_, Quantization::kNone, KvCacheType::kFp8);
    check_promise("promise_experts", shapes / "qwen3-30b-a3b");
    check_promise("promise_experts_fp8", shapes / "qwen3-30b-a3b-fp8");
    require(!figures_.empty(), "there is no figure called ", only_);
    std::cout << R"({"gpu": ")" << device_->name() << '"';
    for (const auto& [name, value] : figures_) std::cout << ", \"" << name << "\": " << value;
    std::cout << "}\n";
  }

 private:
  bool wanted(const std::string& name) const {
    return only_.empty() ||
           concat(",", only_, ",").find(concat(",", name, ",")) != std::string::npos;
  }

  void report(const std::string& name, double ms, const std::string& baseline, double baseline_ms) {
    figures_[name + "_ms"] = ms;
    figures_[concat(name, "_", baseline, "_ms")] = baseline_ms;
    figures_[concat(name, "_over_", baseline)] = ms / baseline_ms;
  }

  // The target's figures share one copy of its weights, which only a wanted figure loads.
  struct Target {
    StepTimer timer;
    Baseline baseline;
  };

  void time_target() {
    const EngineConfig config = verifying(bench_config(folder_, 256));
    std::unique_ptr<Target> target;
    const auto prepares = [&](const std::string& name) {
      if (wanted(name) && !target) {
        target.reset(
            new Target{{*device_, *alone_, config}, {*device_, read_model_config(folder_)}});
      }
      return wanted(name);
    };
    const auto plain = [&](const std::string& name, int sequences, int context) {
      if (!prepares(name + "_over_cublas")) return;
      const Decoder& model = target->timer.target();
      const double kv_ms = read_ms(model.kv_bytes_per_token() * sequences * context);
      const double ms = target->timer.decode_ms(sequences, context);
      // At a short context, cuBLAS's time is that of the GEMMs alone.
      report(
          name, ms, "cublas",
          target->baseline.cublas_ms(sequences, sequences) + (context > kShortContext ? kv_ms : 0));
      report(name, ms, "read", read_ms(model.weights().one_row_bytes()) + kv_ms);
    };
    plain("plain_b1", 1, kShortContext);
    plain("plain_b64", 64, 1024);
    plain("long_b1", 1, kLongContext);
    if (prepares("prefill_over_cublas")) {
      time_prefill("prefill", target->timer, "cublas",
                   [&] { return target->baseline.cublas_ms(kPrefillTokens, 1); });
    }
    if (prepares("verify8_over_plain")) time_verification("verify8", target->timer);
    if (prepares("engine_b256_tokens_per_second")) {
      figures_["engine_b256_tokens_per_second"] = 256e3 / target->timer.decode_ms(256, 128);
    }
  }

  void time_verification(const std::string& name, StepTimer& timer) {
    for (const int context : {kShortContext, kLongContext}) {
      const double ratio =
          timer.decode_ms(1, context, kVerifiedDrafts) / timer.decode_ms(1, context);
      figures_[concat(name, "_at_", context, "_over_plain")] = ratio;
      double& worse = figures_[name + "_over_plain"];
      worse = std::max(worse, ratio);
    }
  }

  // Both run at the GPU's power limit, where whichever goes first has a cooler chip. So they take
  // turns.
  void time_prefill(const std::string& name, StepTimer& timer, const std::string& baseline,
                    const std::function<double()>& time_baseline) {
    std::vector<double> own_ms;
    std::vector<double> baseline_ms;
    for (int turn = 0; turn < kPrefillTurns; ++turn) {
      baseline_ms.push_back(time_baseline());
      own_ms.push_back(timer.prefill_ms(kPrefillTokens));
    }
    report(name, median(own_ms), baseline, median(baseline_ms));
  }

  // The plain step has no drafter at all.
  void time_drafter(const std::string& name, const std::string& target,
                    const SpeculationOptions& speculation) {
    if (!wanted(name + "_step_over_plain")) return;
    const auto step_ms = [&](const SpeculationOptions& options) {
      return StepTimer(*device_, *alone_, bench_config(target, 1, options))
          .decode_ms(1, kShortContext, options.max_drafts);
    };
    report(name + "_step", step_ms(speculation), "plain", step_ms({}));
  }

  double read_ms(size_t bytes) {
    if (ms_per_byte_ == 0) ms_per_byte_ = Baseline(*device_, read_model_config(folder_)).read_ms(1);
    return ms_per_byte_ * static_cast<double>(bytes);
  }

  void time_fp8(const SpeculationOptions& eagle3) {
    if (wanted("fp8_b1_over_read")) {
      StepTimer timer(*device_, *alone_, bench_config(folder_, 256, {}, Quantization::kFp8));
      report("fp8_b1", timer.decode_ms(1, kShortContext), "read",
             read_ms(timer.target().weights().one_row_bytes()));
      figures_["fp8_b64_ms"] = timer.decode_ms(64, 1024);
      figures_["fp8_b256_ms"] = timer.decode_ms(256, 128);
      figures_["fp8_prefill_ms"] = timer.prefill_ms(kPrefillTokens);
    }
    if (!wanted("fp8_eagle3_step_ms")) return;
    figures_["fp8_eagle3_step_ms"] =
        StepTimer(*device_, *alone_, bench_config(folder_, 1, eagle3, Quantization::kFp8))
            .decode_ms(1, kShortContext, eagle3.max_drafts);
  }

  // Gives the step's time with 16-bit KV over that with FP8 KV.
  void time_fp8_kv() {
    if (!wanted("fp8_kv_speedup")) return;
    constexpr int kSequences = 8;
    const auto step_ms = [&](KvCacheType type) {
      EngineConfig config = bench_config(folder_, kSequences);
      config.kv_cache_dtype = type;
      config.kv_cache_tokens = kSequences * config.max_model_len;
      StepTimer timer(*device_, *alone_, config);
      const std::string name = type == KvCacheType::kFp8 ? "fp8_kv" : "bf16_kv";
      figures_[name + "_b1_ms"] = timer.decode_ms(1, kShortContext);
      figures_[name + "_prefill16k_ms"] = timer.prefill_ms(8 * kPrefillTokens, 3);
      return figures_[name + "_ms"] = timer.decode_ms(kSequences, kLongContext);
    };
    figures_["fp8_kv_speedup"] = step_ms(KvCacheType::kModel) / step_ms(KvCacheType::kFp8);
  }

  void time_four_bits(const std::string& name, const std::string& folder) {
    if (!wanted(name + "_b1_over_read")) return;
    StepTimer timer(*device_, *alone_, verifying(bench_config(folder, 64)));
    report(name + "_b1", timer.decode_ms(1, kShortContext), "read",
           read_ms(timer.target().weights().one_row_bytes()));
    time_verification(name + "_verify8", timer);
    figures_[name + "_b64_ms"] = timer.decode_ms(64, 1024);
    StepTimer wide(*device_, *alone_, bench_config(folder_, 1));
    time_prefill(name + "_prefill", timer, "bf16", [&] { return wide.prefill_ms(kPrefillTokens); });
  }

  // For models with sliding windows.
  void time_sliding(const std::string& name, const std::string& folder) {
    if (!wanted(name + "_b1_over_read")) return;
    read_ms(0);  // while there is room for it
    StepTimer timer(*device_, *alone_, bench_config(folder, 8));
    report(name + "_b1", timer.decode_ms(1, kShortContext), "read",
           read_ms(timer.target().weights().one_row_bytes()));
    figures_[name + "_long_b1_ms"] = timer.decode_ms(1, kLongContext);
    figures_[name + "_b8_ms"] = timer.decode_ms(8, 1024);
    figures_[name + "_prefill_ms"] = timer.prefill_ms(kPrefillTokens);
  }

  // What 64 sequences of 1,024 tokens keep.
  static size_t cache_bytes_at_b64(const Decoder& target) {
    return 64 * (1024 * target.kv_bytes_per_token() + target.state_bytes());
  }

  void time_hybrid(const std::string& folder) {
    if (!wanted("hybrid_b1_over_read")) return;
    read_ms(0);  // while there is room for it
    StepTimer timer(*device_, *alone_, bench_config(folder, 64));
    const size_t weight_bytes = timer.target().weights().one_row_bytes();
    report("hybrid_b1", timer.decode_ms(1, kShortContext), "read", read_ms(weight_bytes));
    figures_["hybrid_b8_ms"] = timer.decode_ms(8, 1024);
    report("hybrid_b64", timer.decode_ms(64, 1024), "read",
           read_ms(weight_bytes + cache_bytes_at_b64(timer.target())));
    figures_["hybrid_prefill_ms"] = timer.prefill_ms(kPrefillTokens);
  }

  // The baseline reads the weights that the last timed step touched and, at batch 64, its caches.
  void time_experts(const std::string& name, const std::string& folder) {
    if (!wanted(name + "_b1_over_read")) return;
    read_ms(0);  // while there is room for it
    StepTimer timer(*device_, *alone_, bench_config(folder, 64));
    const ModelWeights& weights = timer.target().weights();
    report(name + "_b1", timer.decode_ms(1, kShortContext), "read",
           read_ms(weights.one_row_bytes()));
    const double ms = timer.decode_ms(64, 1024);
    size_t bytes = weights.all_rows_bytes() + cache_bytes_at_b64(timer.target());
    double woken_share = 0;
    for (const Layer& layer : weights.layers) {
      const auto& experts = dynamic_cast<const Experts&>(*layer.feed_forward);
      const int woken = experts.last_tile_count();
      for (const Weight& weight : experts.weights()) {
        if (weight.experts > 0) bytes -= weight.bytes() / weight.experts * (weight.experts - woken);
      }
      woken_share += 1.0 * woken / experts.weights().back().experts /
                     static_cast<double>(weights.layers.size());
    }
    report(name + "_b64", ms, "read", read_ms(bytes));
    figures_[name + "_b64_woken_share"] = woken_share;
    figures_[name + "_prefill_ms"] = timer.prefill_ms(kPrefillTokens);
  }

  void check_promise(const std::string& prefix, const std::string& folder,
                     Quantization quantization = Quantization::kNone,
                     KvCacheType kv_type = KvCacheType::kModel) {
    const std::string name = prefix + "_same_logit_rows";
    if (!wanted(name)) return;
    EngineConfig config = bench_config(folder, 1, {}, quantization);
    config.kv_cache_dtype = kv_type;
    figures_[name] = naming_model(
        name, folder, [&] { return check_row_invariance(*device_, *make_ops(*device_), config); });
  }

  void time_shard(const std::string& name, int ranks, const SpeculationOptions& speculation) {
    if (!wanted(name + "_ms")) return;
    EngineConfig config = bench_config(folder_, 1, speculation);
    config.replicates_embeddings = true;  // as start-up chooses for this shape on cards of 80 GB
    LoneRank rank(*device_, ranks, max_reduce_bytes(config));
    StepTimer timer(*device_, rank, config);
    figures_[name + "_collectives"] = rank.collectives();  // it has captured just one step
    figures_[name + "_ms"] = timer.decode_ms(1, kShortContext, speculation.max_drafts);
  }

  std::filesystem::path folder_;
  std::string only_;
  std::unique_ptr<Device> device_ = make_device({.kind = DeviceKind::kCuda});
  std::unique_ptr<Communicator> alone_ = make_communicator(*device_);
  double ms_per_byte_ = 0;
  std::map<std::string, double> figures_;
};

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    outrider::require(arguments.size() == 1 || (arguments.size() == 3 && arguments[1] == "--only"),
                      "usage: step_bench SHAPE_FOLDER [--only NAME,...]");
    outrider::StepBench(arguments[0], arguments.size() == 3 ? arguments[2] : "").run();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
