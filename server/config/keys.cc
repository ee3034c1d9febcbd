#include "server/config/keys.h"

namespace outrider {
namespace {

constexpr int64_t kMaxCount = 1 << 24;
constexpr int64_t kMaxPoolTokens = int64_t{1} << 30;
constexpr double kSecondsPerDay = 86400;

Choices<std::optional<DeviceKind>> devices() {
  return {{"auto", std::nullopt}, {"cuda", DeviceKind::kCuda}, {"cpu", DeviceKind::kCpu}};
}

Choices<std::optional<DType>> dtypes() {
  Choices<std::optional<DType>> choices = {{"auto", std::nullopt}};
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    choices.emplace_back(name_of(dtype), dtype);
  }
  return choices;
}

Choices<LoadFormat> load_formats() {
  return {{"safetensors", LoadFormat::kSafetensors}, {"random", LoadFormat::kRandom}};
}

// vLLM's users also name a quantised checkpoint's own format here, which needs no telling.
Choices<Quantization> quantizations() {
  return {{"none", Quantization::kNone},
          {"fp8", Quantization::kFp8},
          {"compressed-tensors", Quantization::kNone},
          {"modelopt", Quantization::kNone},
          {"modelopt_fp4", Quantization::kNone},
          {"modelopt_mixed", Quantization::kNone},
          {"mxfp4", Quantization::kNone},
          {"gptq", Quantization::kNone},
          {"gptq_marlin", Quantization::kNone},
          {"awq", Quantization::kNone},
          {"awq_marlin", Quantization::kNone},
          {"moe_wna16", Quantization::kNone}};
}

Choices<DraftQuantization> draft_quantizations() {
  Choices<DraftQuantization> choices = {{"auto", DraftQuantization::kAuto}};
  for (const auto& [name, quantization] : quantizations()) {
    const bool rounds = quantization == Quantization::kFp8;
    choices.emplace_back(name, rounds ? DraftQuantization::kFp8 : DraftQuantization::kNone);
  }
  return choices;
}

Choices<KvCacheType> kv_cache_types() {
  return {
      {"auto", KvCacheType::kModel}, {"fp8", KvCacheType::kFp8}, {"fp8_e4m3", KvCacheType::kFp8}};
}

Choices<std::optional<DraftMethod>> draft_methods() {
  return {{"auto", std::nullopt},
          {"none", DraftMethod::kNone},
          {"draft_model", DraftMethod::kDraftModel},
          {"mtp", DraftMethod::kMtp},
          {"eagle3", DraftMethod::kEagle3},
          {"dflash", DraftMethod::kDflash},
          {"dspark", DraftMethod::kDspark},
          {"ngram", DraftMethod::kNgram}};
}

Choices<VerificationRule> rules() {
  return {{"coupled", VerificationRule::kCoupled}, {"ratio", VerificationRule::kRatio}};
}

Choices<DraftSampleMethod> draft_sample_methods() {
  return {{"sample", DraftSampleMethod::kSample}, {"greedy", DraftSampleMethod::kGreedy}};
}

Choices<LogLevel> log_levels() {
  return {{"debug", LogLevel::kDebug},
          {"info", LogLevel::kInfo},
          {"warning", LogLevel::kWarning},
          {"error", LogLevel::kError}};
}

Choices<LogFormat> log_formats() {
  return {{"text", LogFormat::kText}, {"json", LogFormat::kJson}};
}

}  // namespace

std::vector<Key> keys_of(Config& config) {
  EngineOptions& engine = config.engine;
  SpeculationOptions& speculation = engine.speculation;
  ClusterOptions& cluster = engine.cluster;
  return {
      {"model", model_field(config.model), "The target model: a folder or a Hugging Face name"},
      {"revision", text_field(config.revision, "REF"), "Its branch, tag or commit"},
      {"download_dir", text_field(config.download_dir, "FOLDER"),
       "The model cache, if not Hugging Face's usual one"},
      {"hf_token", secret_field(config.hf_token), "The token for the hub, if not HF_TOKEN"},
      {"hf_overrides", object_field(config.overrides.config),
       "Values that replace those of the model's config.json"},
      {"generation_config", text_field(config.overrides.generation_source, "auto|vllm|FOLDER"),
       "The sampling defaults: the model's, neutral ones, or a folder's"},
      {"override_generation_config", object_field(config.overrides.generation_config),
       "Sampling defaults that replace those"},
      {"served_model_name", text_field(config.served_model_name, "NAME"),
       "The name that clients see, if not the model's"},
      {"chat_template", file_field(config.chat_template),
       "A Jinja template to use, if not the model's"},
      {"tool_call_parser", text_field(config.tool_call_parser, "NAME"),
       "The format of tool calls; auto is the chat template's"},
      {"reasoning_parser", text_field(config.reasoning_parser, "NAME"),
       "The format of reasoning; none leaves it in the text"},
      {"default_chat_template_kwargs", object_field(config.default_chat_template_kwargs),
       "Variables for the chat template; a request's own win"},
      {"allowed_origins",
       {"ORIGINS",
        [&config](const Setting& given) { config.allowed_origins = trimmed_value(given); },
        [&config] { return config.allowed_origins; }},
       "The origin, or a JSON list of those, whose web pages may call the API"},
      {"strict_requests", switch_field(config.strict_requests),
       "Refuse HTTP requests that have unknown fields"},
      {"root_path", text_field(config.root_path, "PATH"),
       "A prefix that a proxy leaves on the HTTP paths"},
      {"enable_force_include_usage", switch_field(config.enable_force_include_usage),
       "Put usage in each event of a streamed completion"},
      {"return_tokens_as_token_ids", switch_field(config.return_tokens_as_token_ids),
       "Name tokens in logprobs like token_id:42, unless a request says otherwise"},
      {"enable_per_request_metrics", switch_field(config.enable_per_request_metrics),
       "Add its own timings to each reply of the OpenAI routes"},
      {"skip_tokenizer_init", switch_field(config.skip_tokenizer_init),
       "Load no tokenizer, and serve token ids only"},
      {"load_format", choice_field(engine.load_format, load_formats()),
       "Random weights need only a config.json"},
      {"device", choice_field(engine.device, devices()), "Where the models run"},
      {"devices", index_list_field(engine.devices),
       "Each rank's GPU; a repeated index shares one, for testing"},
      {"dtype", choice_field(engine.dtype, dtypes()), "The type of weights and activations"},
      {"kv_cache_dtype", choice_field(engine.kv_cache_dtype, kv_cache_types()),
       "fp8 halves the KV cache, at some cost in accuracy; auto is the model's dtype"},
      {"quantization", choice_field(engine.quantization, quantizations()),
       "fp8 quantises a 16-bit model and its drafter while loading"},
      {"tensor_parallel_size", integer_field(engine.tensor_parallel_size, 1, 64),
       "The number of ranks that the models are split over"},
      {"cpu_threads", integer_field(engine.cpu_threads, 1, 1024), "Threads for each CPU rank"},
      {"max_model_len", integer_field(engine.max_model_len, 2, kMaxCount),
       "The most tokens in a prompt and its reply"},
      {"max_num_seqs", integer_field(engine.max_num_seqs, 1, 65536),
       "The most requests that run at once"},
      {"max_num_batched_tokens", integer_field(engine.max_num_batched_tokens, 1, kMaxCount),
       "The most prompt tokens in one step"},
      {"max_num_queued_reqs", integer_field(engine.max_num_queued_reqs, 1, kMaxCount),
       "The most requests that wait; more are refused"},
      {"gpu_memory_utilization", number_field(engine.gpu_memory_utilization, "FRACTION", 0.01, 1),
       "The share of each GPU's memory to fill"},
      {"kv_cache_tokens", integer_field(engine.kv_cache_tokens, 1, kMaxPoolTokens),
       "The KV pool's size; overrides gpu_memory_utilization"},
      {"sliding_cache_tokens", integer_field(engine.sliding_cache_tokens, 1, kMaxPoolTokens),
       "The size of the KV pool for sliding-window layers"},
      {"recurrent_states", integer_field(engine.recurrent_states, 1, kMaxCount),
       "A hybrid model's states, for requests and snapshots"},
      {"gpu_memory_gb", integer_field(engine.gpu_memory_gb, 1, 65536),
       "Fit the unset limits to a card of this size"},
      {"enable_prefix_caching", switch_field(engine.enable_prefix_caching),
       "Reuse the KV of prompts that start alike"},
      {"enforce_eager", switch_field(engine.enforce_eager), "Run without captured graphs"},
      {"host", text_field(config.host, "HOST"), "The address to listen on"},
      {"grpc_port", integer_field(config.grpc_port, 0, 65535), "0 picks a free port"},
      {"enable_http", switch_field(config.enable_http),
       "Serve the OpenAI API, metrics and playground"},
      {"http_port", integer_field(config.http_port, 0, 65535),
       concat("auto is ", kDefaultHttpPort, ", or no HTTP if that is taken; 0 picks a free port")},
      {"api_key", secret_field(config.api_key), "The bearer token that clients must send"},
      {"tls_cert", file_field(config.tls_cert),
       "A PEM certificate chain; turns on TLS on both ports"},
      {"tls_key", file_field(config.tls_key), "Its PEM private key"},
      {"shutdown_timeout",
       number_field(config.shutdown_timeout_seconds, "SECONDS", 0, kSecondsPerDay),
       "How long open requests may go on after SIGTERM"},
      {"metrics_prefix", identifier_field(config.metrics_prefix),
       "vllm lets dashboards that were made for vLLM work unchanged"},
      {"enable_log_requests", switch_field(config.enable_log_requests),
       "Log a line for each request, without its text"},
      {"log_level", choice_field(config.log_level, log_levels()), "The least that is logged"},
      {"log_format", choice_field(config.log_format, log_formats()),
       "json writes one object for each line"},
      {"rank_timeout", number_field(engine.rank_timeout_seconds, "SECONDS", 0.1, kSecondsPerDay),
       "How long a rank may be silent before it counts as failed"},
      {"nnodes", integer_field(cluster.nodes, 1, 64),
       "The number of hosts that the ranks are spread over"},
      {"node_rank", integer_field(cluster.node_rank, 0, 63), "This host's number; node 0 serves"},
      {"master_addr", text_field(cluster.master_addr, "HOST"), "Node 0's address"},
      {"master_port", integer_field(cluster.master_port, 1, 65535),
       "The port on which node 0 awaits the others"},
      {"cluster_key", secret_field(cluster.key), "The secret that the nodes share"},
      {"speculative_config.method", choice_field(config.draft_method, draft_methods()),
       "auto is whatever the drafter's checkpoint is for"},
      {"speculative_config.model", model_field(config.draft_model),
       "The draft model or head; ngram and mtp need none"},
      {"speculative_config.revision", text_field(config.draft_revision, "REF"),
       "Its branch, tag or commit"},
      {"speculative_config.num_speculative_tokens",
       integer_field(config.draft_tokens, 1, kMaxDrafts), "The most drafts per step"},
      {"speculative_config.verification", choice_field(speculation.rule, rules()),
       "Only coupled keeps a seeded reply the same with and without speculation"},
      {"speculative_config.draft_sample_method",
       choice_field(speculation.draft_method, draft_sample_methods()),
       "How the drafter picks its tokens"},
      {"speculative_config.quantization",
       choice_field(speculation.quantization, draft_quantizations()),
       "fp8 quantises a 16-bit drafter while loading; auto does so for a draft head on Hopper"},
      {"speculative_config.adaptive", switch_field(speculation.adaptive),
       "Draft only as many tokens as pay at the current load"},
      {"speculative_config.lookup", switch_field(speculation.lookup),
       "Let a long match in the prompt, reply or prediction take over from the drafter"},
      {"speculative_config.mtp_after_final_norm", switch_field(speculation.mtp_after_final_norm),
       "Feed an MTP layer the target's state after its final norm"},
  };
}

std::string name_of(DeviceKind device) { return name_in(devices(), {device}); }
std::string name_of(LogLevel level) { return name_in(log_levels(), level); }
std::string name_of(DraftMethod method) { return name_in(draft_methods(), {method}); }
std::string name_of(VerificationRule rule) { return name_in(rules(), rule); }
std::string name_of(DraftSampleMethod method) { return name_in(draft_sample_methods(), method); }

}  // namespace outrider
