#pragma once

#include <map>
#include <random>
#include <vector>

#include "engine/request.h"
#include "engine/schedule/cache_sizes.h"
#include "engine/schedule/plan.h"

namespace outrider {

inline constexpr int kPaperVocab = 50;

// Limits that a few short requests reach.
EngineConfig paper_config(DraftMethod method);

// What the paper model says next.
TokenId paper_token(const std::vector<TokenId>& history, uint64_t seed);

// The rank that it gives the token after `history`, which tells whose row was scored.
int32_t paper_rank(const std::vector<TokenId>& history);

// Gives a request a cache_salt, and lets the paper device, which is not sent the salt, know it.
void add_paper_salt(Request& request, int salt);

// Stands in for the ranks. It writes and reads KV when and where the real step does for each
// method, but a cell holds a digest of the tokens that its KV depends on. It throws if a sequence
// reads a cell that is not what it would have computed, or one that was written again since it last
// did. With recurrent states, it also throws if a row meets a state, or a sequence starts from a
// snapshot, that does not hold exactly the tokens before it. With a window, the target has a
// sliding layer too, which reads what a GPU would load: whole tiles, masked keys included.
class PaperDevice {
 public:
  // The seed decides how many drafts are accepted.
  PaperDevice(EngineConfig config, CacheSizes sizes, uint64_t seed);

  StepResult run(const StepPlan& plan);

 private:
  enum Model : uint8_t { kTarget, kSliding, kDrafter, kModels };

  struct Cell {
    uint64_t digest = 0;
    uint64_t write = 0;  // counts all writes
  };

  struct State {
    uint64_t holder = 0;  // the admission that it belongs to; 0 for a snapshot
    int tokens = 0;
    uint64_t digest = 0;  // of those
  };

  struct Slot {
    std::vector<uint64_t> digests;  // of the tokens up to each position, this step's included
    int length = 0;                 // committed before this step
    int max_length = 0;
    uint64_t seed = 0;
    uint64_t salt = 0;
    StateId state = kNoState;
    uint64_t admission = 0;  // counts all admissions
    std::vector<int32_t> pages;
    std::vector<int32_t> sliding_pages;  // -1 before the window that it started with
    std::vector<uint64_t> writes_seen[kModels];
    uint64_t features_from_step = 0;
  };

  // Part of a pass: rows over true tokens, and after them rows over drafts that are rejected.
  struct Rows {
    Slot* slot;
    Range right;
    int wrong = 0;
  };

  void set_up(const StepPlan& plan);
  void start_state(Slot& slot, const Admission& admission);
  void save_states(const StepPlan& plan);
  void advance_state(const Rows& rows);
  uint64_t digest_before(const Slot& slot, int position) const;
  std::vector<Rows> rows_of(const std::vector<Chunk>& chunks);
  std::vector<PromptLogprobs> score(const StepPlan& plan);
  DecodeResult decide(Slot& slot, int max_drafts, bool rows_are_scarce);
  void propose(Slot& slot, const DecodeResult& result);
  void pass(Model model, const std::vector<Rows>& batch);
  void read(Model model, Slot& slot, Range positions);
  Cell& cell(Model model, const Slot& slot, int position);
  uint64_t digest(Model model, const Slot& slot, int position) const;

  EngineConfig config_;
  bool is_chain_;
  int window_;
  std::map<int, Slot> slots_;
  std::vector<Cell> kv_[kModels];
  std::vector<State> states_;
  uint64_t admissions_ = 0;
  uint64_t step_ = 0;
  uint64_t writes_ = 0;
  std::mt19937_64 random_;
};

}  // namespace outrider
