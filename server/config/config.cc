#include "server/config/config.h"

#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "server/config/keys.h"
#include "server/config/translation.h"

namespace outrider {
namespace {

using SettingsByKey = std::map<std::string, Setting>;

bool is_speculative(const std::string& key) {
  return key.starts_with(concat(kSpeculativeConfig, '.'));
}

// A later object adds to an earlier one, key by key.
void merge_objects(Setting& setting, const Setting& earlier) {
  const auto parse = [](const Setting& each) {
    return nlohmann::ordered_json::parse(each.value.value_or(""), nullptr, false);
  };
  nlohmann::ordered_json merged = parse(earlier);
  const nlohmann::ordered_json added = parse(setting);
  if (!merged.is_object() || !added.is_object()) return;
  merged.update(added, /*merge_objects=*/true);
  setting.value = merged.dump();
}

// The settings that no later one overrides.
SettingsByKey merge(const std::vector<Setting>& settings) {
  SettingsByKey merged;
  for (Setting setting : settings) {
    if (setting.key != kSpeculativeConfig) {
      if (auto earlier = merged.extract(setting.key)) merge_objects(setting, earlier.mapped());
      if (setting.value) merged.emplace(setting.key, setting);
    } else if (!setting.value) {
      std::erase_if(merged, [](const auto& entry) { return is_speculative(entry.first); });
    }
  }
  return merged;
}

// A setting that the drafter in force cannot honour would otherwise go unnoticed.
void refuse_if_set(const SettingsByKey& settings, const std::string& key, std::string_view reason) {
  const auto found = settings.find(key);
  if (found == settings.end()) return;
  fail(ErrorCode::kInvalidArgument, found->second.origin, ": ", key, ' ', reason);
}

void require_no_drafter_settings(const SettingsByKey& settings) {
  for (const auto& [key, setting] : settings) {
    const bool asks_nothing = truth_of(setting) == false || setting.value == "auto";
    require(!is_speculative(key) || asks_nothing, setting.origin, ": ", key,
            " needs a drafter: set speculative_config.model, or the method ngram or mtp");
  }
}

void settle_speculation(Config& config, const SettingsByKey& settings) {
  const std::optional<DraftMethod> method = config.draft_method;
  SpeculationOptions& speculation = config.engine.speculation;
  const bool has_drafter =
      !config.draft_model.empty() || method == DraftMethod::kNgram || method == DraftMethod::kMtp;
  if (method == DraftMethod::kNone || !has_drafter) {
    if (method != DraftMethod::kNone) require_no_drafter_settings(settings);
    config.draft_model.clear();
    speculation = {};
    return;
  }
  if (config.draft_model.empty()) {
    refuse_if_set(settings, "speculative_config.revision", "needs speculative_config.model");
  }
  if (method == DraftMethod::kNgram) {
    refuse_if_set(settings, "speculative_config.model", "has no use with the method ngram");
    if (!speculation.lookup) {
      refuse_if_set(settings, "speculative_config.lookup", "cannot be off with the method ngram");
    }
  }
  speculation.method = method.value_or(DraftMethod::kDraftModel);
  speculation.detects_method = !method;
  speculation.max_drafts = config.draft_tokens.value_or(0);
}

void adopt(Config& config, const EngineConfig& resolved) {
  EngineOptions& engine = config.engine;
  engine.device = resolved.device;
  engine.devices = resolved.devices;
  engine.dtype = resolved.dtype;
  engine.cpu_threads = resolved.cpu_threads;
  engine.max_model_len = resolved.max_model_len;
  engine.max_num_seqs = resolved.max_num_seqs;
  engine.max_num_batched_tokens = resolved.max_num_batched_tokens;
  if (resolved.kv_cache_tokens > 0) engine.kv_cache_tokens = resolved.kv_cache_tokens;
  if (resolved.recurrent_states > 0) engine.recurrent_states = resolved.recurrent_states;
  if (resolved.sliding_cache_tokens > 0)
    engine.sliding_cache_tokens = resolved.sliding_cache_tokens;
  engine.speculation = resolved.speculation;
  config.draft_method = resolved.speculation.method;
  config.draft_tokens = resolved.speculation.max_drafts;
}

}  // namespace

Config make_config(const std::vector<Setting>& settings) {
  Config config;
  const std::vector<Key> keys = keys_of(config);
  Translation translation = translate(settings);
  config.notes = std::move(translation.notes);
  const SettingsByKey merged = merge(translation.settings);
  if (const auto name = merged.find("served_model_name"); name != merged.end()) {
    require(name->second.is_string || !trimmed_value(name->second).starts_with('['),
            name->second.origin, ": served_model_name takes one name, which all clients must use");
  }
  for (const Key& key : keys) {
    if (const auto found = merged.find(key.name); found != merged.end()) {
      key.field.read(found->second);
    }
  }
  require(!config.model.empty(), "model is not set: give MODEL, or --config with a file");
  if (truth_of({.value = config.hf_token}) == true) config.hf_token.clear();  // "the stored one"
  config.grpc_port_may_move = config.http_port && !merged.contains("grpc_port");
  // The name as written, so that clients are not shown the folder that it led to.
  if (config.served_model_name.empty()) {
    config.served_model_name = merged.at("model").value.value_or(config.model);
  }
  require(config.tls_cert.empty() == config.tls_key.empty(), "tls_cert and tls_key go together");
  if (!config.enable_http) refuse_if_set(merged, "http_port", "has no use with enable_http off");
  settle_speculation(config, merged);
  return config;
}

std::vector<std::string> describe(Config config, const EngineConfig& resolved) {
  adopt(config, resolved);
  const bool speculates = resolved.speculation.method != DraftMethod::kNone;
  std::vector<std::string> lines;
  for (const Key& key : keys_of(config)) {
    const bool applies = speculates || !is_speculative(key.name) || key.name.ends_with(".method");
    if (applies) lines.push_back(concat(key.name, '=', key.field.show()));
  }
  return lines;
}

}  // namespace outrider
