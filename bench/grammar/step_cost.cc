#include <algorithm>
#include <chrono>
#include <random>
#include <set>

#include "bench/grammar/benchmarks.h"
#include "bench/grammar/rig.h"

namespace outrider {
namespace {

constexpr int kContextTokens = 512;
constexpr int kWarmSteps = 4;
constexpr int kTimedSteps = 48;
constexpr int kTurns = 3;
constexpr int kMadeUpSpecialTokens = 256;

// Random weights write nonsense, so the schema decides which masks are timed. In `strings` they
// stay within a string, where nearly every draft is legal and so every row gets a mask. `records`
// is all structure, with forced text. Neither reply can end.
constexpr const char* kStringsSchema = R"({"type": "array", "minItems": 100, "items": {
    "type": "object", "required": ["title", "text"],
    "properties": {"title": {"type": "string"}, "text": {"type": "string"}}}})";
constexpr const char* kRecordsSchema = R"({"type": "array", "minItems": 100, "items": {
    "type": "object", "required": ["customer_id", "status", "is_urgent"],
    "properties": {"customer_id": {"type": "integer", "minimum": 0, "maximum": 99999},
                   "status": {"enum": ["pending", "shipped", "returned"]},
                   "is_urgent": {"type": "boolean"}}}})";

// Like a byte-level BPE's: every byte, numbers, runs of white space and of punctuation, and words.
std::shared_ptr<const Vocabulary> made_up_vocabulary(int size) {
  std::set<std::string> tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.emplace(1, static_cast<char>(byte));
  for (int number = 0; number < 1000; ++number) tokens.insert(std::to_string(number));
  for (int length = 2; length <= 64; ++length) tokens.emplace(length, ' ');
  std::mt19937 random(0);
  const auto run_of = [&](std::string_view characters, size_t length) {
    std::string text = random() % 2 == 0 ? " " : "";
    while (length-- > 0) text += characters[random() % characters.size()];
    return text;
  };
  while (std::ssize(tokens) < size - kMadeUpSpecialTokens) {
    tokens.insert(random() % 20 == 0
                      ? run_of("\"\\\n\t{}[](),.:;'-_=<>/*", 1 + random() % 4)
                      : run_of("eeettaaooiinnsshrdlcumwfgypbvkAST", 2 + random() % 9));
  }
  Vocabulary vocabulary{.bytes = {tokens.begin(), tokens.end()}};
  std::ranges::shuffle(vocabulary.bytes, random);
  while (std::ssize(vocabulary.bytes) < size) {
    vocabulary.special.push_back(static_cast<TokenId>(vocabulary.bytes.size()));
    vocabulary.bytes.push_back(concat("<|special_", vocabulary.bytes.size(), "|>"));
  }
  return std::make_shared<const Vocabulary>(std::move(vocabulary));
}

// Means over the timed steps, so that a rare slow mask counts.
struct StepTimes {
  double ms = 0;
  double masks = 0;
  double mask_cpu_ms = 0;
};

StepTimes time_batch(GrammarRig& rig, int sequences, const std::shared_ptr<const Grammar>& grammar,
                     TokenId stop_token) {
  std::mt19937 random(0);
  std::vector<Request> requests(sequences);
  for (Request& request : requests) {
    request = {.prompt = std::vector<TokenId>(kContextTokens),
               .sampling = {.seed = random(),
                            .logit_bias = {{stop_token, -100}},
                            .stop_token_ids = {stop_token}},
               .grammar = grammar};
    for (TokenId& token : request.prompt) token = random() % rig.config().vocab_size;
  }
  using Clock = std::chrono::steady_clock;
  StepTimes times;
  Clock::time_point began;
  int step = -kWarmSteps;
  rig.run(std::move(requests),
          [&](const StepPlan& plan, const StepResult& result, std::span<const Output> outputs) {
            if (!plan.prefills.empty()) return true;
            ensure(std::ssize(outputs) == sequences, "a timed step lost a sequence");
            if (++step <= 0) began = Clock::now();
            for (const DecodeResult& decode : result.decodes) {
              if (step <= 0) break;
              times.masks += 1.0 * decode.masking.masks / kTimedSteps;
              times.mask_cpu_ms += 1e3 * decode.masking.seconds / kTimedSteps;
            }
            times.ms = std::chrono::duration<double, std::milli>(Clock::now() - began).count() /
                       kTimedSteps;
            return step < kTimedSteps;
          });
  return times;
}

}  // namespace

Figures time_steps(const std::string& shape_folder, const std::string& tokenizer_json) {
  GrammarRig rig({.model_folder = shape_folder,
                  .load_format = LoadFormat::kRandom,
                  .max_model_len = 2 * kContextTokens,
                  .max_num_seqs = 64,
                  .kv_cache_tokens = 65 * 2 * kContextTokens,
                  .speculation = {.method = DraftMethod::kEagle3,
                                  .model_folder = shape_folder + "-eagle3",
                                  .max_drafts = 4,
                                  .lookup = true}});
  const auto vocabulary = tokenizer_json.empty() ? made_up_vocabulary(rig.config().vocab_size)
                                                 : vocabulary_of(Tokenizer(tokenizer_json));
  const std::map<std::string, std::shared_ptr<const Grammar>> loads = {
      {"plain", nullptr},
      {"strings", rig.load({GrammarKind::kJsonSchema, kStringsSchema}, vocabulary)},
      {"records", rig.load({GrammarKind::kJsonSchema, kRecordsSchema}, vocabulary)}};

  Figures figures;
  for (const int sequences : {1, 64}) {
    // The loads take turns, so that none has a cooler chip.
    std::map<std::string, std::vector<StepTimes>> turns;
    for (int turn = 0; turn < kTurns; ++turn) {
      for (const auto& [name, grammar] : loads) {
        turns[name].push_back(time_batch(rig, sequences, grammar, vocabulary->special.at(0)));
      }
    }
    for (auto& [name, times] : turns) std::ranges::sort(times, {}, &StepTimes::ms);
    for (const auto& [name, times] : turns) {
      const StepTimes& median = times[kTurns / 2];
      const std::string prefix = concat(name, "_b", sequences);
      figures[prefix + "_ms"] = median.ms;
      if (name == "plain") continue;
      figures[prefix + "_over_plain"] = median.ms / turns["plain"][kTurns / 2].ms;
      figures[prefix + "_masks"] = median.masks;
      figures[prefix + "_mask_cpu_ms"] = median.mask_cpu_ms;
    }
  }
  return figures;
}

}  // namespace outrider
