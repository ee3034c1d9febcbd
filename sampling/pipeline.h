#pragma once

// How the sampler works. Each rank holds a shard of every row of logits, and no row is ever
// gathered or sorted. One call runs these passes, of which all but the scan are in passes/:
//   plan     writes a Row for each row of logits: its controls, noise and penalties
//   scan     reads every logit once, and summarises each group of 128 tokens
//   peak     finds the row's maximum and softmax sum, and applies min-p and a small top-k
//   search   finds the threshold of top-p or a large top-k, with histograms
//   draw     takes the Gumbel-max sample, or the argmax, of the tokens above that threshold
//   verdict  compares the picks with the drafts; `ratio` does rejection sampling in its place
//
// Words used throughout the folder:
//   peak    the largest logit
//   weight  exp((logit - peak) / temperature), an unnormalised probability; a mass is a sum of them
//   floor   the lowest logit that top-k, top-p and min-p let through
//   pick    the token chosen from a row
//   chain   a sequence's rows in verification: that of its newest token, then one for each draft
//   block   a thread block, which on the CPU has one thread (thread_block.h)

#include "core/arena.h"
#include "core/for_each.h"
#include "distributed/communicator.h"
#include "sampling/for_each_block.h"
#include "sampling/passes/logprobs.h"
#include "sampling/passes/ratio.h"
#include "sampling/primitives.h"

namespace outrider {

struct PipelineOptions {
  int vocab_size = 0;
  Range shard;
  int max_rows = 0;
  int ranks = 1;
  float soft_cap = 0;
};

// Planned rows, and the stages that the call runs for them.
struct PlannedRows {
  Row* rows = nullptr;
  int count = 0;
  SamplerStages stages = 0;
};

// The order of passes and collectives, for both back ends. It only enqueues, and what it enqueues
// depends on nothing but the row count and the stages.
class Pipeline {
 public:
  Pipeline(Device& device, Communicator& communicator, const PipelineOptions& options);

  static size_t memory_bytes(const PipelineOptions& options);

  // Runs a pass of passes/plan.h over `logits`, once it has checked that they fit.
  template <class Plan>
  PlannedRows plan(const Plan& pass, const FloatRows& logits) {
    require_fit(logits);
    for_each(device_, logits.count, pass);
    return {pass.rows, logits.count, pass.intent.stages};
  }
  void require_fit(const FloatRows& rows) const;

  // Finds every row's floor and pick, and copies the picks to `picks` unless that is null.
  void pick(const PlannedRows& planned, Pick* picks = nullptr);

  // These follow pick(). The last two need it to have run kMassStage.
  void match_drafts(const Chains& chains);
  void report_logprobs(const PlannedRows& planned, Logprobs* logprobs);  // after a verdict
  void test_ratios(const Chains& chains, int rows, const DraftRows& drafts);
  void write_probabilities(const PlannedRows& planned, float* probabilities, int stride);

  // For rows that were planned with their tokens, in place of pick().
  void score(const PlannedRows& planned, Logprobs* logprobs, int32_t* token_ranks);

  // Also in place of pick(). `top` is [planned.count, k].
  void list_top_tokens(const PlannedRows& planned, int k, TokenLogit* top);

  Mailbox<Standing> winners(int rows) const { return mailbox(memory_->winners, rows); }

  // Runs a race for each of `rows` rows, and gathers the winners. With 0 tiles it chooses how many.
  template <class Entrants>
  void race(const Entrants& entrants, int rows, int tiles = 0) {
    const Tiling split = tiles > 0 ? Tiling{groups_of(shard_), tiles} : tiling(rows);
    for_each_block(device_, rows * split.tiles, Race<Entrants>{entrants, split, winners(rows)});
    gather(winners(rows));
  }

 private:
  struct Layout {
    Layout(Arena& arena, const PipelineOptions& options);

    GroupSummary* summaries;
    uint32_t* peaks;
    Mass* histograms;
    Pick* picks;
    ProposalLogits* proposals;
    Standing* winners;
    ShardLogprobs* logprobs;
    int32_t* counts;
  };

  RowBatch scan(const PlannedRows& planned);
  void share_peaks(const RowBatch& batch, SamplerStages stages);
  template <class Measure>
  void search(const RowBatch& batch, Range rounds);
  void draw(const RowBatch& batch, bool provisional, Pick* picks);
  void share_logprobs(const RowBatch& batch, Logprobs* logprobs);

  Tiling tiling(int rows) const;

  template <class T>
  Mailbox<T> mailbox(T* data, int rows, int width = 1) const {
    return {data, communicator_.rank(), communicator_.size(), rows, width};
  }

  template <class T>
  void gather(const Mailbox<T>& mail) {
    if (mail.ranks == 1 || mail.rows == 0) return;
    communicator_.all_gather(mail.own(0), mail.data, mail.part_bytes());
  }

  template <class Pass, class T>
  void exchange(int blocks, Pass pass, const Mailbox<T>& mail);

  Device& device_;
  Communicator& communicator_;
  Range shard_;
  int max_rows_;
  Allocated<Layout> memory_;
};

}  // namespace outrider
