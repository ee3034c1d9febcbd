#pragma once

#include <cmath>
#include <optional>

#include "engine/draft/drafter.h"

namespace outrider {

// A confidence head's score before its sigmoid: the sum of a bias and two optional columns.
struct Confidence {
  const float* parts[2] = {};  // [sequences, kColumnUnit]
  float bias = 0;
};

// How picks become graded drafts in the table.
struct DraftStore {
  DraftStep step;
  const Pick* picks;
  Confidence confidence;
  // The ratio rule is biased if whether a draft gets verified depends on which token was drawn.
  bool hides_sampled_picks;

  OUTRIDER_PORTABLE void store(int sequence, int index, const Pick& pick) const {
    if (pick.id == kNoToken) {
      step.drafts[sequence] = index;
      return;
    }
    step.tokens(sequence)[step.length(sequence) + index] = pick.id;
    step.grades[sequence].of[index] = grade(sequence, pick);
  }

  OUTRIDER_PORTABLE Grade grade(int sequence, const Pick& pick) const {
    const bool sampled = step.decodes[sequence].sampled;
    if (confidence.parts[0] == nullptr) {
      if (sampled && hides_sampled_picks) return kBlindGrade;
      return grade_of_probability(expf(pick.logit - pick.logsumexp), sampled);
    }
    float score = confidence.bias;
    for (const float* part : confidence.parts) {
      if (part != nullptr) score += part[sequence * kColumnUnit];
    }
    return grade_of_probability(1 / (1 + expf(-score)), sampled);
  }
};

// Stores draft index - 1 of a sequence, and describes the row that predicts draft `index`.
struct AdvanceDraft : DraftStore {
  int index;
  TokenId* token;
  int32_t* slot;
  int32_t* position;

  OUTRIDER_PORTABLE void operator()(int sequence) const {
    if (index > step.looked_up[sequence] && index <= step.drafts[sequence]) {
      store(sequence, index - 1, picks[sequence]);
    }
    const bool wanted = index < step.drafts[sequence];
    slot[sequence] = wanted ? step.slot(sequence) : kNoSlot;
    position[sequence] = wanted ? step.length(sequence) - 1 + index : 0;
    token[sequence] = wanted ? step.tokens(sequence)[position[sequence]] : 0;
  }
};

// Describes one of the [depth, sequences] rows that predict all of a step's drafts.
struct PlaceEveryDraft {
  DraftStep step;
  int32_t* slot;
  int32_t* position;

  OUTRIDER_PORTABLE void operator()(int row) const {
    const int index = row / step.sequences;
    const int sequence = row % step.sequences;
    const bool wanted = index >= step.looked_up[sequence] && index < step.drafts[sequence];
    slot[row] = wanted ? step.slot(sequence) : kNoSlot;
    position[row] = wanted ? step.length(sequence) - 1 + index : 0;
  }
};

// Stores the pick of such a row, unless an earlier draft of its sequence has no token.
struct StoreEveryDraft : DraftStore {
  const int32_t* slot;

  OUTRIDER_PORTABLE void operator()(int row) const {
    const int sequence = row % step.sequences;
    bool wanted = slot[row] != kNoSlot;
    for (int earlier = sequence; earlier < row; earlier += step.sequences) {
      wanted &= slot[earlier] == kNoSlot || picks[earlier].id != kNoToken;
    }
    if (wanted) store(sequence, row / step.sequences, picks[row]);
  }
};

// Moves one logit from a draft head's own vocabulary to the target's column for that token, and
// adds an optional correction.
struct SpreadLogit {
  const float* narrow;      // [rows, narrow_stride]
  const float* correction;  // the same
  int narrow_stride;
  int count;               // of a row's logits
  const int32_t* columns;  // [count]; null if each stays where it is
  float* wide;             // [rows, wide_stride]
  int wide_stride;

  OUTRIDER_PORTABLE void operator()(int index) const {
    const int64_t row = index / count;
    const int64_t from = row * narrow_stride + index % count;
    wide[row * wide_stride + (columns != nullptr ? columns[index % count] : index % count)] =
        correction != nullptr ? narrow[from] + correction[from] : narrow[from];
  }
};

inline int max_draft_rows(const EngineConfig& config) {
  return config.max_num_seqs * config.speculation.max_drafts;
}

// Turns a drafter's logits into graded drafts in the token table. Logits over a reduced vocabulary
// are spread over the target's vocabulary, with -inf between, so that the sampler and its noise
// know target ids alone.
class DraftPicker {
 public:
  struct Shape {
    bool all_at_once = false;  // the logits of every index are made before the first pick
    const std::vector<TokenId>* head_ids = nullptr;  // of a reduced vocabulary
    int head_width = 0;
    bool has_sparse_rows = false;  // which a reduced vocabulary implies
  };

  DraftPicker(const DrafterParts& parts, const Shape& shape);

  // The row that predicts the next draft of each sequence, from begin() on.
  Batch rows(const DraftStep& step) const;
  // Where the drafter's LM head is to write the logits of `count` indices from `index` on.
  Matrix head_output(const DraftStep& step, int index, int count = 1) const;

  // Rows as wide as the target's shard, and -inf at first, for the logits of one index.
  Matrix sparse_rows(const DraftStep& step, int index) const;
  // The first of the sparse rows for `index`. All indices share them, unless verification reads
  // them.
  int kept_row(const DraftStep& step, int index) const;

  void begin(const DraftStep& step) { advance(step, 0, {}); }
  // `correction` is optional, and shaped like head_output().
  void pick(const DraftStep& step, int index, const Matrix& correction = {},
            const Confidence& confidence = {});
  // The same from logits by target id: head_output() or sparse_rows().
  void pick_from(const DraftStep& step, int index, const Matrix& logits,
                 const Confidence& confidence = {});
  // Does the work of pick() for every index in one call of the sampler, where that is possible.
  bool can_pick_all(const DraftStep& step) const;
  void pick_all(const DraftStep& step);
  DraftLogits picked_from(const DraftStep& step) const;

 private:
  void advance(const DraftStep& step, int index, const Confidence& confidence);

  Device& device_;
  Sampler& sampler_;
  bool all_at_once_;
  Buffer<TokenId> token_;
  Buffer<int32_t> slot_;
  Buffer<int32_t> position_;
  Buffer<Pick> picks_;
  MatrixBuffer output_;
  MatrixBuffer spread_;      // the sparse rows, if any
  Buffer<int32_t> columns_;  // of a reduced vocabulary's logits in them
};

}  // namespace outrider
