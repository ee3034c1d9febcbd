#include "server/commands/preparation.h"

#include <spdlog/spdlog.h>

#include <filesystem>
#include <iomanip>

#include "engine/ops/kv_layout.h"
#include "server/hub/model_folder.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

// Runs `body`, and puts the config key that it is about before its errors.
template <class Body>
auto for_key(std::string_view key, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.code(), key, ": ", error.what());
  }
}

std::unique_ptr<const Tokenizer> read_tokenizer(const Config& config, const fs::path& folder) {
  if (config.skip_tokenizer_init || !fs::exists(folder / "tokenizer.json")) return nullptr;
  return std::make_unique<const Tokenizer>(Tokenizer::of_model(folder));
}

// The tokens that the draft's other files add are of no account: only the target's text is served.
void check_pairing(const Tokenizer& target, const fs::path& draft_folder) {
  const fs::path file = draft_folder / "tokenizer.json";
  if (fs::exists(file)) require_same_vocabulary(target, Tokenizer(file));
}

// A fault in the checkpoint's own template costs only chat, so that prompts are still served.
void load_chat_template(const Config& config, const fs::path& folder, Preparation& prepared) {
  ServedModel& model = prepared.model;
  const ChatSettings settings{config.tool_call_parser, config.reasoning_parser,
                              config.default_chat_template_kwargs};
  validate(settings);
  if (config.skip_tokenizer_init) return;
  if (!config.chat_template.empty()) {
    require(model.tokenizer != nullptr,
            "chat_template is set, but the model has no tokenizer.json");
    model.chat_template = for_key("chat_template", [&] {
      return ChatTemplate::from_file(config.chat_template, folder, settings);
    });
    return;
  }
  constexpr std::string_view kRemedy = "; the server's config key chat_template can name one";
  try {
    model.chat_template = ChatTemplate::of_model(folder, settings);
    if (model.chat_template) return;
    model.no_chat_because += kRemedy;
    prepared.notes.push_back("chat is off: " + model.no_chat_because);
  } catch (const Error& error) {
    model.no_chat_because =
        concat("the model's chat template is unusable (", error.what(), ")", kRemedy);
    prepared.errors.push_back("chat is off: " + model.no_chat_because);
  }
}

std::string describe_bytes(double bytes) {
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (bytes < 1024) break;
    bytes /= 1024;
    unit = larger;
  }
  return concat(std::fixed, std::setprecision(1), bytes, ' ', unit);
}

std::string describe_memory(const Resolution& resolution) {
  const MemoryEstimate& memory = resolution.memory;
  const EngineConfig& config = resolution.config;
  const bool pool_is_sized = config.kv_cache_tokens > 0;
  const int64_t tokens = pool_is_sized ? config.kv_cache_tokens : config.max_model_len;
  std::string text =
      concat("memory of the fullest rank: ", describe_bytes(memory.weight_bytes), " of weights, ",
             describe_bytes(memory.workspace_bytes), " of workspace");
  if (memory.kv_bytes_per_token > 0) {
    text += concat(", and ", describe_bytes(memory.kv_bytes_per_token), " of KV cache per token (",
                   describe_bytes(memory.kv_bytes_per_token * tokens), " for ",
                   pool_is_sized ? "the pool" : "one sequence", " of ", tokens, " tokens)");
  }
  if (memory.state_bytes > 0)
    text += "; a recurrent state takes " + describe_bytes(memory.state_bytes);
  if (memory.window > 0) {
    text += concat("; sliding layers take ", describe_bytes(memory.sliding_bytes_per_token),
                   " per token of their window of ", memory.window);
  }
  return text;
}

std::string describe_pools(const Resolution& resolution) {
  const auto [pages, states, sliding_pages, window] = resolution.pools;
  return concat("expected in the pools: the KV of ", int64_t{pages} * kPageTokens, " tokens",
                states > 0 ? concat(", and ", states, " recurrent states") : "",
                window > 0 ? concat(", and the sliding layers' KV of ",
                                    int64_t{sliding_pages} * kPageTokens, " tokens")
                           : "");
}

// All the checks of the target that need none of its weights.
void vet_target(const Config& config, const fs::path& folder, GpuPolicy gpu_policy) {
  read_tokenizer(config, folder);
  std::optional<ModelOverlay> overlay;
  if (!config.overrides.empty()) overlay.emplace(folder, config.overrides);
  EngineOptions options = config.engine;
  options.model_folder = overlay ? overlay->folder() : folder;
  options.load_format = LoadFormat::kRandom;
  options.speculation = {};
  resolve(options, gpu_policy);
}

EngineOptions locate_models(const Config& config, GpuPolicy gpu_policy,
                            const std::function<bool()>& interrupted) {
  EngineOptions options = config.engine;
  ModelSource source{
      .name_or_folder = config.model,
      .revision = config.revision,
      .with_weights = options.load_format != LoadFormat::kRandom,
      .cache = config.download_dir,
      .token = config.hf_token,
      .interrupted = interrupted,
      .vet = [&](const fs::path& folder) { vet_target(config, folder, gpu_policy); }};
  const auto locate = [&] { return locate_model(source).string(); };
  options.model_folder = for_key("model", locate);
  if (!config.draft_model.empty()) {
    source.name_or_folder = config.draft_model;
    source.revision = config.draft_revision;
    source.vet = nullptr;  // a head's kind shows only in its tensors
    options.speculation.model_folder = for_key("speculative_config.model", locate);
  }
  return options;
}

Preparation read_models(const Config& config, EngineOptions options, GpuPolicy gpu_policy) {
  std::unique_ptr<ModelOverlay> overlay;
  if (!config.overrides.empty()) {
    overlay = std::make_unique<ModelOverlay>(options.model_folder, config.overrides);
    options.model_folder = overlay->folder();
  }
  std::unique_ptr<const Tokenizer> tokenizer = read_tokenizer(config, options.model_folder);
  require(tokenizer || config.skip_tokenizer_init || options.load_format == LoadFormat::kRandom,
          "model: ", options.model_folder, " has no tokenizer.json");
  if (tokenizer) options.tokenizer_size = tokenizer->size();
  if (tokenizer && !config.draft_model.empty()) {
    for_key("speculative_config.model",
            [&] { check_pairing(*tokenizer, options.speculation.model_folder); });
  }
  const Resolution resolution = resolve(options, gpu_policy);
  const SpeculationOptions& speculation = resolution.config.speculation;
  require(!speculation.mtp_after_final_norm || speculation.method == DraftMethod::kMtp,
          "speculative_config.mtp_after_final_norm is set, but the method is ",
          name_of(speculation.method));
  ModelDefaults defaults =
      read_model_defaults(options.model_folder, tokenizer.get(), resolution.config.vocab_size);

  std::vector<std::string> notes = resolution.notes;
  notes.push_back(describe_memory(resolution));
  if (resolution.pools.kv_pages > 0) notes.push_back(describe_pools(resolution));
  std::vector<std::string> warnings = resolution.warnings;
  warnings.insert(warnings.end(), defaults.warnings.begin(), defaults.warnings.end());
  if (!tokenizer && !config.skip_tokenizer_init) {
    warnings.emplace_back("the model has no tokenizer.json, so only token ids work");
  }
  Preparation prepared{
      .model = {.name = config.served_model_name,
                .draft_name = config.draft_model,
                .config = resolution.config,
                .tokenizer = std::move(tokenizer),
                .defaults = std::move(defaults),
                .reply_defaults = {.includes_usage = config.enable_force_include_usage,
                                   .names_tokens_by_id = config.return_tokens_as_token_ids,
                                   .includes_timing = config.enable_per_request_metrics}},
      .settings = describe(config, resolution.config),
      .notes = std::move(notes),
      .warnings = std::move(warnings),
      .overlay = std::move(overlay)};
  load_chat_template(config, options.model_folder, prepared);
  if (const auto& chat = prepared.model.chat_template) {
    prepared.notes.push_back(describe(chat->format()));
  }
  return prepared;
}

}  // namespace

Preparation prepare(const Config& config, GpuPolicy gpu_policy,
                    const std::function<bool()>& interrupted) {
  const EngineOptions options = locate_models(config, gpu_policy, interrupted);
  auto stamps = std::make_unique<const ModelStamps>(
      std::vector<fs::path>{options.model_folder, options.speculation.model_folder},
      options.load_format != LoadFormat::kRandom);
  Preparation prepared = stamps->guard([&] { return read_models(config, options, gpu_policy); });
  prepared.stamps = std::move(stamps);
  return prepared;
}

void log_preparation(const Preparation& prepared) {
  std::string settings;
  for (const std::string& setting : prepared.settings) settings += ' ' + setting;
  spdlog::info("config:{}", settings);
  for (const std::string& note : prepared.notes) spdlog::info(note);
  for (const std::string& warning : prepared.warnings) spdlog::warn(warning);
  for (const std::string& error : prepared.errors) spdlog::error(error);
}

}  // namespace outrider
