#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/device.h"
#include "core/dtype.h"
#include "sampling/params.h"

namespace outrider {

enum class LoadFormat : uint8_t { kSafetensors, kRandom };
enum class Quantization : uint8_t { kNone, kFp8 };  // of a 16-bit checkpoint, while loading
enum class DraftQuantization : uint8_t { kNone, kFp8, kAuto };
enum class KvCacheType : uint8_t { kModel, kFp8 };
enum class DraftMethod : uint8_t { kNone, kDraftModel, kMtp, kEagle3, kDflash, kDspark, kNgram };

inline constexpr int kDefaultDrafts = 4;  // for a drafter that names no number of its own

struct SpeculationOptions {
  // With a model_folder, any method but kNone lets resolve() check the checkpoint against it;
  // `detects_method` makes it take the checkpoint's.
  DraftMethod method = DraftMethod::kNone;
  std::string model_folder;  // for kMtp, the target's if empty
  int max_drafts = 0;        // num_speculative_tokens; 0 lets resolve() choose for the drafter
  VerificationRule rule = VerificationRule::kCoupled;
  DraftSampleMethod draft_method = DraftSampleMethod::kSample;
  bool detects_method = false;
  bool adaptive = false;
  bool lookup = false;                // beside a model drafter, a long match takes over
  bool mtp_after_final_norm = false;  // which of the target's states an MTP layer reads
  // Of a 16-bit drafter beside a 16-bit target. resolve() settles kAuto.
  DraftQuantization quantization = DraftQuantization::kNone;
};

// Ranks on several hosts. Node 0 serves, and the others join it.
struct ClusterOptions {
  int nodes = 1;
  int node_rank = 0;
  std::string master_addr;
  int master_port = 29501;
  std::string key;  // the secret that the nodes share
};

// What the user asked of the engine. resolve() settles whatever is absent.
struct EngineOptions {
  std::string model_folder;
  LoadFormat load_format = LoadFormat::kSafetensors;
  std::optional<int> tokenizer_size;  // ids from here on are padding, and never picked
  std::optional<DeviceKind> device;
  std::vector<int> devices;  // each rank's GPU
  std::optional<DType> dtype;
  int tensor_parallel_size = 1;
  std::optional<int> cpu_threads;  // for each rank
  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  int max_num_queued_reqs = 1024;
  double gpu_memory_utilization = 0.9;
  std::optional<int64_t> kv_cache_tokens;
  bool enforce_eager = false;
  double rank_timeout_seconds = 10;
  SpeculationOptions speculation;
  bool enable_prefix_caching = false;
  ClusterOptions cluster;
  Quantization quantization = Quantization::kNone;
  std::optional<int> recurrent_states;
  std::optional<int> gpu_memory_gb;  // of a card that the limits are to fit, in place of ours
  std::optional<int64_t> sliding_cache_tokens;
  KvCacheType kv_cache_dtype = KvCacheType::kModel;
};

// The same with nothing left open. Every rank receives it.
struct EngineConfig {
  std::string model_folder;
  LoadFormat load_format = LoadFormat::kSafetensors;
  int vocab_size = 0;  // ids that a prompt may hold and the sampler may pick
  DeviceKind device = DeviceKind::kCpu;
  std::vector<int> devices;
  DType dtype = DType::kFloat32;
  int ranks = 1;
  int cpu_threads = 1;
  int max_model_len = 0;
  int max_draft_len = 0;     // the drafter's context window; a longer sequence stops speculating
  int draft_block_rows = 0;  // positions that a block drafter writes from the anchor on
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  int max_num_queued_reqs = 0;
  double gpu_memory_utilization = 0;
  int64_t kv_cache_tokens = 0;  // 0 takes what gpu_memory_utilization leaves
  bool enforce_eager = false;
  double rank_timeout_seconds = 0;
  SpeculationOptions speculation;
  bool enable_prefix_caching = false;
  int nodes = 1;
  Quantization quantization = Quantization::kNone;
  int recurrent_states = 0;            // 0 takes a share of what is left, if the model has any
  int64_t sliding_cache_tokens = 0;    // the same, for the target's sliding layers
  bool replicates_embeddings = false;  // each rank holds all rows, and so needs no all-reduce
  KvCacheType kv_cache_dtype = KvCacheType::kModel;

  int ranks_per_node() const { return ranks / nodes; }
  // `devices` lists this host's GPUs alone.
  int gpu_of(int rank) const { return devices.at(rank % ranks_per_node()); }
  std::chrono::milliseconds rank_timeout() const {
    return std::chrono::milliseconds(
        static_cast<int64_t>(std::min(rank_timeout_seconds * 1e3, 1e9)));
  }
};

}  // namespace outrider
