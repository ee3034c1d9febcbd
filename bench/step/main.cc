// step_bench SHAPE_FOLDER [--only NAME]
// Times steps with random weights beside their floors, and prints the figures as JSON.

#include <iostream>
#include <map>

#include "bench/step/floor.h"
#include "bench/step/step_timer.h"
#include "core/backend.h"
#include "engine/resolve.h"

namespace outrider {
namespace {

constexpr int kLongContext = 32768;
constexpr int kVerifiedDrafts = 7;

EngineConfig bench_config(const std::string& folder) {
  EngineConfig config = resolve({.model_folder = folder,
                                 .load_format = LoadFormat::kRandom,
                                 .device = DeviceKind::kCuda,
                                 .max_model_len = kLongContext + 256,
                                 .max_num_seqs = 64,
                                 .kv_cache_tokens = 80000},
                                GpuPolicy::kMustExist)
                            .config;
  config.speculation.max_drafts = kVerifiedDrafts;
  config.max_draft_len = config.max_model_len;
  return config;
}

void run(const std::string& folder, const std::string& only) {
  const EngineConfig config = bench_config(folder);
  const auto device = make_device({.kind = DeviceKind::kCuda});
  StepTimer timer(*device, config);
  Floor floor(*device, read_model_config(folder));

  std::map<std::string, double> figures;
  const auto wanted = [&](const std::string& name) { return only.empty() || only == name; };
  const auto report = [&](const std::string& name, double ms, double floor_ms) {
    figures[name + "_ms"] = ms;
    figures[name + "_floor_ms"] = floor_ms;
    figures[name + "_over_floor"] = ms / floor_ms;
  };
  // At a short context the floor is the products alone.
  const auto plain = [&](const std::string& name, int sequences, int context, bool counts_kv) {
    if (!wanted(name + "_over_floor")) return;
    report(name, timer.decode_ms(sequences, context),
           floor.products_ms(sequences, sequences) +
               (counts_kv ? floor.kv_read_ms(int64_t{sequences} * context) : 0));
  };
  plain("plain_b1", 1, 512, false);
  plain("plain_b64", 64, 1024, true);
  plain("long_b1", 1, kLongContext, true);
  if (wanted("prefill_over_floor"))
    report("prefill", timer.prefill_ms(2048), floor.products_ms(2048, 1));
  if (wanted("verify8_over_plain")) {
    for (const int context : {512, kLongContext}) {
      const double ratio =
          timer.decode_ms(1, context, kVerifiedDrafts) / timer.decode_ms(1, context);
      figures[concat("verify8_at_", context, "_over_plain")] = ratio;
      figures["verify8_over_plain"] = std::max(figures["verify8_over_plain"], ratio);
    }
  }
  require(!figures.empty(), "there is no figure called ", only);
  std::cout << R"({"gpu": ")" << device->name() << '"';
  for (const auto& [name, value] : figures) std::cout << ", \"" << name << "\": " << value;
  std::cout << "}\n";
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    outrider::require(arguments.size() == 1 || (arguments.size() == 3 && arguments[1] == "--only"),
                      "usage: step_bench SHAPE_FOLDER [--only NAME]");
    outrider::run(arguments[0], arguments.size() == 3 ? arguments[2] : "");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
