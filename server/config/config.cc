#include "server/config/config.h"

#include <map>

#include "core/error.h"
#include "server/config/keys.h"
#include "server/config/suggest.h"

namespace outrider {
namespace {

using SettingsByKey = std::map<std::string, Setting>;

bool is_speculative(const std::string& key) {
  return key.starts_with(concat(kSpeculativeConfig, '.'));
}

void require_known(const Setting& setting, const std::vector<Key>& keys) {
  std::vector<std::string> names = {std::string(kSpeculativeConfig)};
  for (const Key& key : keys) names.push_back(key.name);
  if (std::ranges::count(names, setting.key) > 0) return;
  fail(ErrorCode::kInvalidArgument, setting.origin, ": unknown key \"", setting.key,
       "\"; the nearest is ", nearest(setting.key, names));
}

// The settings that no later one overrides.
SettingsByKey merge(const std::vector<Setting>& settings, const std::vector<Key>& keys) {
  SettingsByKey merged;
  for (const Setting& setting : settings) {
    require_known(setting, keys);
    if (setting.key != kSpeculativeConfig) {
      merged.erase(setting.key);
      if (setting.value) merged.emplace(setting.key, setting);
    } else if (!setting.value) {
      std::erase_if(merged, [](const auto& entry) { return is_speculative(entry.first); });
    } else if (setting.is_string || setting.value != "{}") {
      refuse_value(setting, "an object");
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
    const bool asks_nothing = is_off(setting) || setting.value == "auto";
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
  engine.speculation = resolved.speculation;
  config.draft_method = resolved.speculation.method;
  config.draft_tokens = resolved.speculation.max_drafts;
}

}  // namespace

Config make_config(const std::vector<Setting>& settings) {
  Config config;
  const std::vector<Key> keys = keys_of(config);
  const SettingsByKey merged = merge(settings, keys);
  for (const Key& key : keys) {
    if (const auto found = merged.find(key.name); found != merged.end()) {
      key.field.read(found->second);
    }
  }
  require(!config.model.empty(), "model is not set: give --model, or --config with a file");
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
