#include "bench/grammar/benchmarks.h"
#include "bench/grammar/rig.h"

namespace outrider {
namespace {

struct JsonTask {
  const char* schema;
  std::vector<const char*> texts;
};

// The prompts do not show the schema, as with OpenAI's response_format.
std::vector<JsonTask> json_tasks() {
  return {
      {R"({"type": "object", "required": ["first_name", "last_name", "age_in_years", "home_town"],
           "properties": {"first_name": {"type": "string"}, "last_name": {"type": "string"},
                          "age_in_years": {"type": "integer"}, "home_town": {"type": "string"}}})",
       {"Maria Keller turned 41 last week and still lives in Bremen.",
        "Our new colleague from Osaka, Ken Sato, is 29."}},
      {R"({"type": "object", "required": ["overall_sentiment", "would_recommend", "short_summary"],
           "properties": {"overall_sentiment": {"enum": ["positive", "negative", "mixed"]},
                          "would_recommend": {"type": "boolean"},
                          "short_summary": {"type": "string"}}})",
       {"The kettle boils fast and looks good, but its lid broke within a month.",
        "Best headphones I have owned: light, clear, and the battery lasts all week."}},
      {R"({"type": "object", "required": ["order_items", "payment_method"], "properties": {
           "order_items": {"type": "array", "minItems": 1, "maxItems": 3, "items": {
             "type": "object", "required": ["product_name", "quantity"], "properties": {
               "product_name": {"type": "string"}, "quantity": {"type": "integer"}}}},
           "payment_method": {"enum": ["credit_card", "bank_transfer", "cash"]}}})",
       {"Two coffees and one croissant, please. I will pay cash.",
        "Send 12 monitors and 3 printers, and we will pay by bank transfer."}},
      {R"({"type": "object", "required": ["function_name", "arguments"], "properties": {
           "function_name": {"enum": ["get_current_weather", "search_flights"]},
           "arguments": {"type": "object", "required": ["location", "temperature_unit"],
             "properties": {"location": {"type": "string"},
                            "temperature_unit": {"enum": ["celsius", "fahrenheit"]}}}}})",
       {"How warm is it in Lisbon, in Celsius?", "What is the weather in Denver right now?"}}};
}

// Forgets the forced drafts while `ignores` is set.
class ForcedTextSwitch final : public DrafterWrapper {
 public:
  ForcedTextSwitch(const DrafterParts& parts, const bool& ignores)
      : DrafterWrapper(make_drafter(parts)), device_(parts.backend.device), ignores_(ignores) {}

  DraftLogits propose(const DraftStep& step) override {
    if (ignores_) device_.fill(step.looked_up, 0, step.sequences);
    return DrafterWrapper::propose(step);
  }

 private:
  Device& device_;
  const bool& ignores_;
};

}  // namespace

Figures count_forced_text(const std::string& model_folder, const std::string& draft_folder) {
  const Tokenizer tokenizer(model_folder + "/tokenizer.json");
  const auto vocabulary = vocabulary_of(tokenizer);
  const std::optional<TokenId> stop_token = tokenizer.find("<|im_end|>");
  if (!stop_token) fail(ErrorCode::kInvalidArgument, "the model does not use ChatML");
  bool ignores = false;
  GrammarRig rig({.model_folder = model_folder,
                  .tokenizer_size = tokenizer.size(),
                  .max_model_len = 512,
                  .enforce_eager = true,
                  .speculation = {.method = draft_folder.empty() ? DraftMethod::kNgram
                                                                 : DraftMethod::kDraftModel,
                                  .model_folder = draft_folder,
                                  .max_drafts = 4,
                                  .lookup = true}},
                 [&](const DrafterParts& parts) {
                   return std::make_unique<ForcedTextSwitch>(parts, ignores);
                 });

  Figures figures;
  for (const bool any_whitespace : {false, true}) {
    std::vector<Request> requests;
    for (const JsonTask& task : json_tasks()) {
      const auto grammar = rig.load(
          {.kind = GrammarKind::kJsonSchema, .text = task.schema, .any_whitespace = any_whitespace},
          vocabulary);
      for (const char* text : task.texts) {
        const std::string chat = concat("<|im_start|>user\nPut this into JSON: ", text,
                                        "<|im_end|>\n<|im_start|>assistant\n");
        requests.push_back({.prompt = tokenizer.encode(chat, false),
                            .sampling = {.temperature = 0, .stop_token_ids = {*stop_token}},
                            .max_tokens = 128,
                            .grammar = grammar});
      }
    }
    for (const bool forced : {false, true}) {
      ignores = !forced;
      double tokens = 0;
      double steps = 0;
      rig.run(requests, [&](const StepPlan&, const StepResult&, std::span<const Output> outputs) {
        for (const Output& output : outputs) tokens += static_cast<double>(output.tokens.size());
        steps += static_cast<double>(outputs.size());
        return true;
      });
      const std::string name = any_whitespace ? "any_whitespace" : "one_line";
      figures[name + "_tokens"] = tokens;
      figures[name + (forced ? "_forced" : "_unforced") + "_tokens_per_step"] = tokens / steps;
    }
  }
  return figures;
}

}  // namespace outrider
