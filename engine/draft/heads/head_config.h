#pragma once

#include <string>
#include <vector>

#include "engine/model/model_config.h"
#include "engine/options.h"

namespace outrider {

// Whose embedding, or LM head, a draft head uses.
enum class Ownership : uint8_t { kTargets, kOwnIfStored, kOwn };

// What a draft head's checkpoint holds, and under which names.
struct HeadTensors {
  std::string scope;  // the prefix of them all, in a checkpoint that holds a model as well
  std::string first_layer = "layers.0.";
  std::string layers = "layers.";  // the later ones, before their number
  std::string fc = "fc.weight";
  std::string hidden_norm = "hidden_norm.weight";
  std::string embedding_norm;
  std::string final_norm = "norm.weight";
  Ownership embedding = Ownership::kTargets;
  Ownership head = Ownership::kTargets;
  int head_rows = 0;  // fewer than vocab_size for a reduced vocabulary
  bool tap_norms = false;
  bool joined_taps_norm = false;
  int markov_rank = 0;
  bool confidence = false;
  bool confidence_reads_markov = false;
};

// DFlash 2's convolutions around each sublayer.
struct ConvolutionSpec {
  int taps = 0;        // 0 for none
  int group_size = 0;  // the channels that share the per-row part of a filter
};

// DFlash 2's candidate selector.
struct SelectorSpec {
  int top_k = 0;  // 0 for none
  int rank = 0;
  float logit_scale = 1;
  float soft_cap = 0;  // 0 for none
};

// The ordered embeddings of Gemma 4's assistant: only the tokens of the best clusters get logits.
struct ClusterSpec {
  int count = 0;  // 0 for none
  int top_k = 0;
};

// A draft head is a drafter that reads the target's hidden states. This describes one, whatever
// layout it was published in. A chain head (EAGLE-3, MTP) drafts one token for each pass, and a
// block head (DFlash, DFlash 2, DSpark) all of them in one.
struct HeadConfig {
  DraftMethod method = DraftMethod::kNone;
  ModelConfig decoder;  // its own layers
  // The target's residual stream after this many layers, shallowest first. 0 is the embedding.
  std::vector<int> taps;
  bool taps_after_final_norm = false;  // with the target's own final norm applied
  // A sliding layer's window ends, for all drafts of a step, at the last position before the
  // anchor. Otherwise it ends at each row's own position.
  bool window_is_anchored = false;
  int default_drafts = 0;  // for a config that does not say how many

  // Chain heads.
  bool residual_is_normed = false;  // the layer's residual starts from the feature after its norm
  bool feeds_back_normed = false;   // the next pass takes the output after the final norm
  bool hidden_first = false;        // the order of feature and embedding, where they are joined
  bool blanks_first_embedding = false;  // position 0 takes zeros for its token

  // Gemma 4's assistant is an MTP head without KV: each layer's kv_source is one of the target's.
  bool is_assistant = false;
  ClusterSpec clusters;

  // Block heads.
  int block_rows = 0;
  TokenId mask_token = 0;
  int first_draft_row = 0;  // 0 if the anchor's own row predicts the first draft, else 1
  ConvolutionSpec convolution;
  SelectorSpec selector;

  // For loading.
  std::string layout;  // for the log, such as "speculators" or "z-lab"
  HeadTensors tensors;
  // Beside a quantised target a draft head runs in FP8, or its 16-bit GEMMs would cost as much as
  // several of the target's layers each. That cannot change a reply.
  bool target_is_quantized = false;
  ModelConfig target;

  int block_drafts() const { return block_rows - first_draft_row; }
};

// Which method a drafter's checkpoint is for. kDraftModel if it is an ordinary language model, and
// kMtp if it is one with MTP layers or Gemma 4's assistant.
DraftMethod detect_draft_method(const std::string& folder, LoadFormat format);

// Whether a model's own checkpoint holds an MTP layer. Its tensors decide: Transformers drops them
// but keeps the key that counts them, and Qwen3-Next has them without the key.
bool has_native_mtp(const ModelConfig& model, LoadFormat format);

// Throws, with the reason, if the head is of a kind that we lack or does not fit the target.
HeadConfig read_head_config(const SpeculationOptions& speculation, const ModelConfig& target,
                            LoadFormat format);

}  // namespace outrider
