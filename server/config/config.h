#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/options.h"
#include "server/config/setting.h"
#include "server/hub/model_overlay.h"

namespace outrider {

inline constexpr std::string_view kDefaultHost = "127.0.0.1";
inline constexpr int kDefaultGrpcPort = 50051;
inline constexpr int kDefaultHttpPort = 8000;

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };

// What `serve` and `check` were asked for.
struct Config {
  std::string model;  // a folder or a Hugging Face name
  std::string revision = "main";
  std::string served_model_name;
  std::string download_dir;  // the model cache, if not the environment's
  std::string hf_token;
  ModelOverrides overrides;
  std::string draft_model;
  std::string draft_revision = "main";
  std::optional<DraftMethod> draft_method;  // as written; engine.speculation.method is in force
  std::optional<int> draft_tokens;          // as written too
  // Its folders and tokenizer_size stay open until the models have been found.
  EngineOptions engine = {
      .speculation = {.adaptive = true, .lookup = true, .quantization = DraftQuantization::kAuto},
      .enable_prefix_caching = true};
  std::string chat_template;  // a file that overrides the checkpoint's
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  std::string default_chat_template_kwargs;  // a JSON object, or empty
  std::string allowed_origins;               // one, or a JSON list
  bool strict_requests = false;
  std::string root_path;  // under which the HTTP routes are served too
  bool enable_force_include_usage = false;
  bool return_tokens_as_token_ids = false;
  bool enable_per_request_metrics = false;
  bool skip_tokenizer_init = false;
  std::string host{kDefaultHost};
  int grpc_port = kDefaultGrpcPort;
  // A launch line that names only the HTTP port must be able to run beside another such.
  bool grpc_port_may_move = false;
  bool enable_http = true;
  std::optional<int> http_port;  // if absent, kDefaultHttpPort unless that is taken
  std::string api_key;
  std::string tls_cert;  // PEM files
  std::string tls_key;
  double shutdown_timeout_seconds = 30;
  std::string metrics_prefix = "outrider";
  bool enable_log_requests = false;
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
  std::vector<std::string> notes;  // on vLLM's flags that have no effect here
};

// A later setting overrides an earlier one, and null restores the default. Errors name the
// setting's origin and key.
Config make_config(const std::vector<Setting>& settings);

// Every key as "key=value", with what the engine settled in place of "auto".
std::vector<std::string> describe(Config config, const EngineConfig& resolved);

// As the config spells them.
std::string name_of(DeviceKind device);
std::string name_of(LogLevel level);
std::string name_of(DraftMethod method);
std::string name_of(VerificationRule rule);
std::string name_of(DraftSampleMethod method);

}  // namespace outrider
