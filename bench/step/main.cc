// step_bench SHAPE_FOLDER [--only NAME]
// Times steps with random weights beside their baselines, and prints the figures as JSON. The
// drafters' shapes lie beside SHAPE_FOLDER.

#include <iostream>
#include <map>

#include "bench/step/floor.h"
#include "bench/step/step_timer.h"
#include "core/backend.h"
#include "engine/resolve.h"

namespace outrider {
namespace {

constexpr int kShortContext = 512;
constexpr int kLongContext = 32768;
constexpr int kVerifiedDrafts = 7;

EngineConfig bench_config(const std::string& folder, int sequences,
                          const SpeculationOptions& speculation = {}) {
  return resolve({.model_folder = folder,
                  .load_format = LoadFormat::kRandom,
                  .device = DeviceKind::kCuda,
                  .max_model_len = kLongContext + 256,
                  .max_num_seqs = sequences,
                  .kv_cache_tokens = 80000,
                  .speculation = speculation},
                 GpuPolicy::kMustExist)
      .config;
}

class StepBench {
 public:
  StepBench(std::filesystem::path folder, std::string only)
      : folder_(std::move(folder)), only_(std::move(only)) {}

  void run() {
    if (!only_.ends_with("_step_over_plain")) time_target();
    time_drafter("eagle3", folder_, folder_.string() + "-eagle3", 4);
    const std::filesystem::path shapes = folder_.parent_path();
    time_drafter("dflash", shapes / "qwen3-8b", shapes / "qwen3-8b-dflash", 15);
    require(!figures_.empty(), "there is no figure called ", only_);
    std::cout << R"({"gpu": ")" << device_->name() << '"';
    for (const auto& [name, value] : figures_) std::cout << ", \"" << name << "\": " << value;
    std::cout << "}\n";
  }

 private:
  bool wanted(const std::string& name) const { return only_.empty() || only_ == name; }

  void report(const std::string& name, double ms, const std::string& baseline, double baseline_ms) {
    figures_[name + "_ms"] = ms;
    figures_[concat(name, "_", baseline, "_ms")] = baseline_ms;
    figures_[concat(name, "_over_", baseline)] = ms / baseline_ms;
  }

  void time_target() {
    EngineConfig config = bench_config(folder_, 256);
    config.speculation.max_drafts = kVerifiedDrafts;
    config.max_draft_len = config.max_model_len;
    StepTimer timer(*device_, config);
    Floor floor(*device_, read_model_config(folder_));
    const auto plain = [&](const std::string& name, int sequences, int context) {
      if (!wanted(name + "_over_floor")) return;
      // At a short context the floor is the products alone.
      const double kv_ms =
          context > kShortContext ? floor.kv_read_ms(int64_t{sequences} * context) : 0;
      report(name, timer.decode_ms(sequences, context), "floor",
             floor.products_ms(sequences, sequences) + kv_ms);
    };
    plain("plain_b1", 1, kShortContext);
    plain("plain_b64", 64, 1024);
    plain("long_b1", 1, kLongContext);
    if (wanted("prefill_over_floor"))
      report("prefill", timer.prefill_ms(2048), "floor", floor.products_ms(2048, 1));
    if (wanted("verify8_over_plain")) {
      for (const int context : {kShortContext, kLongContext}) {
        const double ratio =
            timer.decode_ms(1, context, kVerifiedDrafts) / timer.decode_ms(1, context);
        figures_[concat("verify8_at_", context, "_over_plain")] = ratio;
        figures_["verify8_over_plain"] = std::max(figures_["verify8_over_plain"], ratio);
      }
    }
    if (wanted("engine_b256_tokens_per_second")) {
      figures_["engine_b256_tokens_per_second"] = 256e3 / timer.decode_ms(256, 128);
    }
  }

  // The plain step has no drafter at all, and the whole step has lookup too, as by default.
  void time_drafter(const std::string& name, const std::string& target, const std::string& drafter,
                    int drafts) {
    if (!wanted(name + "_step_over_plain")) return;
    const SpeculationOptions speculation{.method = DraftMethod::kDraftModel,
                                         .model_folder = drafter,
                                         .max_drafts = drafts,
                                         .detects_method = true,
                                         .lookup = true};
    const double ms = StepTimer(*device_, bench_config(target, 1, speculation))
                          .decode_ms(1, kShortContext, drafts);
    report(name + "_step", ms, "plain",
           StepTimer(*device_, bench_config(target, 1)).decode_ms(1, kShortContext));
  }

  std::filesystem::path folder_;
  std::string only_;
  std::unique_ptr<Device> device_ = make_device({.kind = DeviceKind::kCuda});
  std::map<std::string, double> figures_;
};

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    outrider::require(arguments.size() == 1 || (arguments.size() == 3 && arguments[1] == "--only"),
                      "usage: step_bench SHAPE_FOLDER [--only NAME]");
    outrider::StepBench(arguments[0], arguments.size() == 3 ? arguments[2] : "").run();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
