// The one table of vLLM's flags. `python -m bench.launch_lines` checks it against vLLM's source.
//
// A flag is without effect only if no reply can tell: it tunes a part that Outrider lacks, or asks
// for what Outrider always does. Whatever would change a reply or an API is honoured or refused.

#include "server/config/vllm_flags.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "server/config/setting.h"

namespace outrider {
namespace {

using enum Support;

// `flags` holds words of these forms:
//   name        a switch                 name=a|b    takes a value, and a or b asks for nothing
//   name=       takes a value            name=>key   takes a value, which goes to our `key`
//   name=...    takes several values     .name       a key of speculative_config
struct FlagGroup {
  Support support;
  std::string_view advice;
  std::string_view flags;
};

constexpr FlagGroup kGroups[] = {
    {kHonoured, "",
     "tool-call-parser= reasoning-parser= default-chat-template-kwargs= allowed-origins= "
     "model= revision= served-model-name=... chat-template= dtype= load-format= download-dir= "
     "hf-token= hf-overrides= generation-config= override-generation-config= max-model-len= "
     "max-num-seqs= max-num-batched-tokens= max-num-queued-reqs= gpu-memory-utilization= "
     "device-memory-utilization=>gpu_memory_utilization enable-prefix-caching enforce-eager "
     "tensor-parallel-size= device-ids=>devices nnodes= node-rank= master-addr= master-port= "
     "host= port=>http_port grpc-port= api-key=... ssl-certfile=>tls_cert ssl-keyfile=>tls_key "
     "shutdown-timeout= enable-log-requests log-level= logging-config.log-level=>log_level "
     "logging-config.formatter=>log_format speculative-config= "
     "spec-method=>speculative_config.method spec-model=>speculative_config.model "
     "spec-tokens=>speculative_config.num_speculative_tokens quantization= kv-cache-dtype= "
     "root-path= enable-force-include-usage return-tokens-as-token-ids enable-per-request-metrics "
     "skip-tokenizer-init structured-outputs-config.reasoning-parser=>reasoning_parser "
     ".method= .model= .revision= .num-speculative-tokens= .draft-sample-method= .quantization="},

    {kWithoutEffect, "Outrider has its own code for each model, and runs none from a checkpoint",
     "trust-remote-code code-revision= model-impl= .code-revision="},
    {kWithoutEffect, "Outrider chooses its own kernels, and compiles nothing at start-up",
     "attention-backend= attention-config= compilation-config= optimization-level= kernel-config= "
     "cudagraph-capture-sizes=... max-cudagraph-capture-size= ir-op-priority= monokernel "
     "enable-flashinfer-autotune moe-backend= linear-backend= sparse-indexer-topk-backend= "
     "gdn-prefill-backend= kda-prefill-backend= kda-decode-backend= performance-mode= "
     "use-fp64-gumbel enable-batch-sharded-sampling disable-custom-all-reduce jit-monitor-mode= "
     "jit-monitor-verbose enable-cumem-allocator max-seq-len-to-capture= disable-cascade-attn"},
    {kWithoutEffect, "Outrider reads weights in its own way",
     "safetensors-load-strategy= safetensors-prefetch-num-threads= ignore-patterns=... "
     "safetensors-prefetch-block-size= model-loader-extra-config= use-tqdm-on-load "
     "pt-load-map-location= shuffle-safetensors-files max-parallel-loading-workers= "
     "allow-deprecated-quantization"},
    {kWithoutEffect,
     "Outrider always chunks prefill and overlaps its steps; max_num_seqs and "
     "max_num_batched_tokens tune its scheduler",
     "enable-chunked-prefill async-scheduling async-scheduling-depth= max-num-scheduled-tokens= "
     "max-num-active-seqs= long-prefill-token-threshold= long-prefill-token-threshold-adaptive "
     "scheduler-reserve-full-isl watermark= prefill-schedule-interval= scheduling-policy= "
     "cache-aware-admission-window= cache-aware-admission-threshold= stream-interval= "
     "num-scheduler-steps="},
    {kWithoutEffect, "the queue is bounded by max_num_queued_reqs", "max-num-queued-tokens="},
    {kWithoutEffect, "Outrider's KV cache has pages of 16 tokens, and lies on the device alone",
     "block-size= enable-extensible-kv-cache prefix-caching-hash-algo= prefix-match-unit= "
     "prefix-cache-retention-interval= kv-sharing-fast-prefill "
     "swa-bounded-replay disable-hybrid-kv-cache-manager kv-offloading-size= swap-space= "
     "kv-offloading-backend= max-num-inflight-kv-loads= max-async-kv-loads-per-step="},
    {kWithoutEffect, "Outrider runs no state-space model",
     "mamba-backend= mamba-ssu-algorithm= mamba-prefill-backend= mamba-cache-philox-rounds= "
     "enable-mamba-cache-stochastic-rounding mamba-cache-dtype= mamba-ssm-cache-dtype= "
     "mamba-block-size= enable-mamba-shared-prefix-checkpoint replayssm-buffer-len= use-replayssm"},
    {kWithoutEffect, "Outrider starts and watches its own processes; see rank_timeout",
     "distributed-executor-backend= distributed-timeout-seconds= cpu-distributed-timeout-seconds= "
     "watchdog-config= api-server-count= renderer-num-workers= headless ray-workers-use-nsight "
     "headless-client-handshake-address= enable-shm-tensor-arena fail-on-environ-validation"},
    {kWithoutEffect, "start Outrider under numactl to bind it",
     "numa-bind numa-bind-nodes=... numa-bind-cpus=..."},
    {kWithoutEffect, "Outrider splits every layer by tensor parallelism",
     "enable-expert-parallel enable-ep-weight-filter all2all-backend= enable-eplb eplb-config= "
     "expert-placement-strategy= enable-dbo ubatch-size= dbo-decode-token-threshold= "
     "dbo-prefill-token-threshold= dbo-schedule= enable-hc-sp dcp-comm-backend= dcp-q-replicate "
     "dcp-kv-cache-interleave-size= cp-kv-cache-interleave-size= pp-microbatch-min-tokens= "
     "dp-sync-interval= disable-nccl-for-dp-synchronization"},
    {kWithoutEffect, "Outrider takes text alone, and refuses requests with other media",
     "language-model-only limit-mm-per-prompt= allowed-local-media-path= media-io-kwargs= "
     "allowed-media-domains=... mm-processor-kwargs= mm-processor-cache-gb= mm-tensor-ipc= "
     "mm-processor-cache-type= mm-hasher-algorithm= mm-shm-cache-max-object-size-mb= "
     "mm-shm-cache-buffer-name= mm-encoder-tp-mode= mm-encoder-attn-backend= skip-mm-profiling "
     "mm-encoder-attn-dtype= mm-encoder-fp8-scale-path= mm-encoder-fp8-scale-save-path= "
     "mm-encoder-fp8-scale-save-margin= interleave-mm-strings video-pruning-rate= "
     "video-pruning-method= mm-processor-device= mm-ipc-gpu-memory-gb= mm-device-do-normalize "
     "disable-chunked-mm-input encoder-cache-size= trust-request-mm-kwargs"},
    {kWithoutEffect, "a request without a seed gets a random one; send seed to repeat a reply",
     "seed="},
    {kWithoutEffect, "Outrider's limits on a request are fixed, and a refusal names the limit",
     "max-logprobs= max-tokenize-tokens= h11-max-incomplete-event-size= h11-max-header-count="},
    {kWithoutEffect, "this is always on",
     "enable-prompt-tokens-details grpc enable-request-id-headers"},
    {kWithoutEffect, "Outrider serves no API documentation",
     "disable-fastapi-docs enable-offline-docs"},
    {kWithoutEffect, "the log never holds prompts or replies; see log_level and log_format",
     "enable-log-outputs enable-log-deltas max-log-len= log-error-stack uvicorn-log-level= "
     "disable-uvicorn-access-log disable-access-log-for-endpoints= aggregate-engine-logging "
     "enable-logging-iteration-details logging-config.configure-logging= "
     "logging-config.pylogging-config-file="},
    {kWithoutEffect, "/metrics always has the same series, and there is no tracing or profiler",
     "disable-log-stats show-hidden-metrics-for-version= kv-cache-metrics cudagraph-metrics "
     "kv-cache-metrics-sample= custom-histogram-buckets= enable-mfu-metrics profiler-config= "
     "enable-layerwise-nvtx-tracing otlp-traces-endpoint= collect-detailed-traces=..."},
    {kWithoutEffect,
     "it tunes vLLM's drafter, and drafts never change a reply; Outrider tunes the draft length "
     "and the lookup itself",
     ".enforce-eager= .draft-tensor-parallel-size= .tensor-parallel-size= "
     ".draft-decode-context-parallel-size= .draft-enable-eplb= .moe-backend= .attention-backend= "
     ".kv-cache-dtype= .max-model-len= .index-share-for-mtp-iteration= .draft-load-config= "
     ".draft-lm-head-quantization= .use-local-argmax-reduction= .prompt-lookup-max= "
     ".prompt-lookup-min= .num-speculative-tokens-per-batch-size= .enable-adaptive-verification= "
     ".suffix-decoding-max-tree-depth= .suffix-decoding-max-cached-requests= .xpress-topc= "
     ".suffix-decoding-corpus-tokens= .suffix-decoding-max-spec-factor= .dspark-draft-topk= "
     ".suffix-decoding-min-token-prob= .prefill-context-kv-only= .disable-by-batch-size= "
     ".disable-padded-drafter-batch="},

    {kUnsupported, "split the model with --tensor-parallel-size, on several hosts too",
     "pipeline-parallel-size=1 decode-context-parallel-size=1 prefill-context-parallel-size=1"},
    {kUnsupported, "run one server for each replica, behind a load balancer",
     "data-parallel-size=1 data-parallel-rank=0 data-parallel-start-rank=0 "
     "data-parallel-size-local=1 data-parallel-address= data-parallel-rpc-port= "
     "data-parallel-coordinator-startup-timeout-seconds= data-parallel-backend=mp "
     "data-parallel-hybrid-lb data-parallel-external-lb data-parallel-multi-port-external-lb "
     "data-parallel-supervisor-port= dp-supervisor-probe-interval-s= enable-elastic-ep "
     "dp-supervisor-probe-timeout-s= dp-supervisor-probe-failure-threshold= "
     "elastic-ep-max-dp-size= enable-fault-tolerance fault-tolerance-config="},
    {kUnsupported, "one server does a request's prefill and decoding; run whole replicas",
     "kv-transfer-config= kv-events-config= ec-transfer-config= ec-events-config= tokens-only "
     "ec-manager-config= enable-scale-out mm-tensor-refs-config= mm-encoder-only"},
    {kUnsupported, "merge the LoRA adapter into the model, and serve the result",
     "enable-lora lora-modules=... max-loras= max-lora-rank= max-expert-lora-rank= lora-dtype= "
     "lora-split-k-reduction= enable-tower-connector-lora max-cpu-loras= fully-sharded-loras "
     "lora-target-modules=... enable-lora-embedding-modules default-mm-loras= "
     "specialize-active-lora enable-mixed-moe-lora-format enable-moe-shared-loras "
     "max-lora-cls-labels="},
    {kUnsupported, "Outrider only generates text; keep vLLM for this model",
     "runner=auto|generate convert=auto|none task=auto|generate pooler-config= diffusion-config= "
     "enable-flash-late-interaction engram-config="},
    {kUnsupported, "send text or token ids", "enable-prompt-embeds enable-mm-embeds"},
    {kUnsupported, "serve a folder that has config.json and tokenizer.json beside the weights",
     "tokenizer=@model tokenizer-revision=@revision tokenizer-mode=auto|hf|slow hf-config-path= "
     "config-format=auto|hf .subfolder="},
    {kUnsupported, "change config.json's values with --hf-overrides",
     "disable-sliding-window rope-scaling= rope-theta="},
    {kUnsupported, "leave it out, and serve the checkpoint as it is", "quantization-config="},
    {kUnsupported, "all layers have the same kv_cache_dtype; leave it out",
     "kv-cache-dtype-skip-layers=..."},
    {kUnsupported, "size the KV cache with --kv-cache-tokens or --gpu-memory-utilization",
     "kv-cache-memory-bytes= num-gpu-blocks-override="},
    {kUnsupported, "the weights must fit on the GPUs; raise --tensor-parallel-size",
     "cpu-offload-gb=0 cpu-offload-params=... offload-backend=auto offload-group-size=0 "
     "offload-num-in-group=1 offload-prefetch-step=1 offload-params=..."},
    {kUnsupported, "stop the server to free the GPU or to change the weights",
     "enable-sleep-mode sleep-mode-backend= sleep-mode-offload-cudagraph weight-transfer-config= "
     "sleep-preserve-parameter-names=... enable-nccl-comm-suspend checkpoint-prepare-on-startup"},
    {kUnsupported, "Outrider loads no Python plug-ins; keep vLLM if you depend on this one",
     "logits-processors=... io-processor-plugin= model-class-overrides= worker-cls=auto "
     "worker-extension-cls= scheduler-cls= middleware= tool-parser-plugin= additional-config= "
     "reasoning-parser-plugin= .custom-method= .speculator-options= .draft-model-config="},
    {kUnsupported, "replies follow the model's own distribution; a request may send logit_bias",
     "masked-token-ids=... watermark-config= .rejection-sample-method=standard|block "
     ".synthetic-acceptance-rates= .synthetic-acceptance-length= .fly-window-size= "
     ".fly-entropy-threshold= .fly-entropy-top-k="},
    {kUnsupported, "take a DFlash or DSpark head, which drafts a block at once",
     ".parallel-drafting"},
    {kUnsupported, "replies have no such field or form; leave it out if no client reads it",
     "logprobs-mode=raw_logprobs enable-return-routed-experts return-sampling-mask "
     "enable-trace-replay aux-output-config= response-role=assistant "
     "per-request-spec-decode-metrics=none fingerprint-mode=full|hash fingerprint-value="},
    {kUnsupported, "Outrider has no such route; leave it out if no client calls it",
     "enable-server-load-tracking enable-tokenizer-info-endpoint cohere-is-reasoning-model "
     "cohere-format="},
    {kUnsupported, "give the server a template that does this, with --chat-template",
     "chat-template-content-format=auto|string trust-request-chat-template reasoning-effort-map= "
     "anthropic-disabled-thinking-effort=auto"},
    {kWithoutEffect, "tools and reasoning are always on, in the chat template's format",
     "enable-auto-tool-choice enable-reasoning exclude-tools-when-tool-choice-none"},
    {kWithoutEffect, "XGrammar enforces structured output, with the options of each request",
     "guided-decoding-backend= structured-outputs-config.backend="},
    {kUnsupported, "see tool_call_parser and reasoning_parser, and the fields of a request",
     "tool-server= tool-strict-level=auto reasoning-config= structured-outputs-config= "
     "reasoning-config.reasoning-start-str=<think> reasoning-config.reasoning-end-str=</think> "
     "structured-outputs-config.disable-any-whitespace "
     "structured-outputs-config.enable-in-reasoning"},
    {kUnsupported, "put a reverse proxy in front, which does this",
     "uds= ssl-ca-certs= ssl-cert-reqs=0 ssl-ciphers= enable-ssl-refresh allow-credentials "
     "sse-keep-alive-interval=0 allowed-methods= allowed-headers="},
};

constexpr std::pair<std::string_view, std::string_view> kShortFlags[] = {
    {"tp", "tensor_parallel_size"},
    {"pp", "pipeline_parallel_size"},
    {"dcp", "decode_context_parallel_size"},
    {"pcp", "prefill_context_parallel_size"},
    {"dp", "data_parallel_size"},
    {"dpn", "data_parallel_rank"},
    {"dpr", "data_parallel_start_rank"},
    {"dpl", "data_parallel_size_local"},
    {"dpa", "data_parallel_address"},
    {"dpp", "data_parallel_rpc_port"},
    {"dpb", "data_parallel_backend"},
    {"dph", "data_parallel_hybrid_lb"},
    {"dpe", "data_parallel_external_lb"},
    {"dpm", "data_parallel_multi_port_external_lb"},
    {"ep", "enable_expert_parallel"},
    {"n", "nnodes"},
    {"r", "node_rank"},
    {"q", "quantization"},
    {"sc", "speculative_config"},
    {"cc", "compilation_config"},
    {"ac", "attention_config"},
    {"dc", "diffusion_config"},
    {"asc", "api_server_count"},
    {"O", "optimization_level"},
};

struct Spelling {
  std::string_view key;
  std::string_view theirs;
  std::string_view ours;
};

constexpr Spelling kSpellings[] = {
    {"dtype", "half", "float16"},
    {"dtype", "float", "float32"},
    {"max_model_len", "-1", "auto"},
    {"load_format", "dummy", "random"},
    // Other ways to read the same files.
    {"load_format", "auto", "safetensors"},
    {"load_format", "hf", "safetensors"},
    {"load_format", "pt", "safetensors"},
    {"load_format", "fastsafetensors", "safetensors"},
    {"load_format", "instanttensor", "safetensors"},
    {"load_format", "runai_streamer", "safetensors"},
    {"log_level", "DEBUG", "debug"},
    {"log_level", "INFO", "info"},
    {"log_level", "WARNING", "warning"},
    {"log_level", "ERROR", "error"},
    {"log_level", "CRITICAL", "error"},
    {"speculative_config.method", "ngram_gpu", "ngram"},
    {"speculative_config.method", "suffix", "ngram"},
    {"speculative_config.draft_sample_method", "probabilistic", "sample"},
};

VllmFlag parse_table_entry(const std::string& word, const FlagGroup& group) {
  const size_t equals = word.find('=');
  const std::string name = key_of(word.substr(0, equals));
  VllmFlag flag{.name = name.starts_with('.') ? "speculative_config" + name : name,
                .support = group.support,
                .advice = group.advice};
  flag.key = flag.name;
  if (equals == std::string::npos) return flag;
  const std::string rest = word.substr(equals + 1);
  flag.arity = rest == "..." ? Arity::kList : Arity::kValue;
  if (rest.starts_with('>')) {
    flag.key = rest.substr(1);
  } else if (flag.arity == Arity::kValue) {
    std::istringstream values(rest);
    for (std::string value; std::getline(values, value, '|');) {
      flag.harmless_values.push_back(value);
    }
  }
  return flag;
}

}  // namespace

const std::vector<VllmFlag>& vllm_flags() {
  static const std::vector<VllmFlag> table = [] {
    std::vector<VllmFlag> flags;
    for (const FlagGroup& group : kGroups) {
      std::istringstream words{std::string(group.flags)};
      for (std::string word; words >> word;) flags.push_back(parse_table_entry(word, group));
    }
    return flags;
  }();
  return table;
}

std::string_view expand_short_flag(std::string_view letters) {
  for (const auto& [short_form, name] : kShortFlags) {
    if (short_form == letters) return name;
  }
  return "";
}

std::string_view respell_value(std::string_view key, std::string_view value) {
  if (key == "speculative_config.method" && value.ends_with("_mtp")) return "mtp";
  for (const Spelling& spelling : kSpellings) {
    if (spelling.key == key && spelling.theirs == value) return spelling.ours;
  }
  return value;
}

std::string describe_vllm_flags() {
  constexpr std::array kHeadings = {"Honoured", "Without effect: ", "Unsupported: "};
  std::string text = "The flags of `vllm serve`, as `outrider serve` takes them.\n";
  const VllmFlag* previous = nullptr;
  for (const VllmFlag& flag : vllm_flags()) {
    if (previous == nullptr || flag.advice != previous->advice) {
      text += concat('\n', kHeadings.at(static_cast<size_t>(flag.support)), flag.advice, '\n');
    }
    previous = &flag;
    text += "  " + flag_of(flag.name);
    if (flag.key != flag.name) text += ", as " + flag_of(flag.key);
    const char* separator = ", unless it is ";
    for (const std::string& value : flag.harmless_values) {
      text += std::exchange(separator, " or ");
      text += value.starts_with('@') ? "the same as " + flag_of(value.substr(1)) : value;
    }
    text += '\n';
  }
  return text;
}

}  // namespace outrider
