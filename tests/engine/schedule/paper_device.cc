#include "tests/engine/schedule/paper_device.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/hash.h"
#include "engine/ops/kv_layout.h"
#include "engine/schedule/drafter_traits.h"

namespace outrider {
namespace {

constexpr int kTileKeys = 64;

void append_digest(std::vector<uint64_t>& digests, TokenId token) {
  digests.push_back(mix_bits((digests.empty() ? 0 : digests.back()) + token));
}

std::vector<uint64_t> digests_of(const std::vector<TokenId>& tokens) {
  std::vector<uint64_t> digests;
  for (const TokenId token : tokens) append_digest(digests, token);
  return digests;
}

TokenId token_after(uint64_t digest, uint64_t seed) {
  return static_cast<TokenId>(mix_bits(digest ^ seed) % kPaperVocab);
}

}  // namespace

EngineConfig paper_config(DraftMethod method) {
  const bool is_block = method == DraftMethod::kDflash || method == DraftMethod::kDspark;
  return {.vocab_size = kPaperVocab,
          .max_model_len = 128,
          .max_draft_len = method == DraftMethod::kDraftModel ? 104 : 128,
          .draft_block_rows = is_block ? 7 : 0,
          .max_num_seqs = 5,
          .max_num_batched_tokens = 24,
          .max_num_queued_reqs = 1000,
          .speculation = {.method = method, .max_drafts = method == DraftMethod::kNone ? 0 : 4},
          .enable_prefix_caching = true};
}

TokenId paper_token(const std::vector<TokenId>& history, uint64_t seed) {
  return token_after(digests_of(history).back(), seed);
}

int32_t paper_rank(const std::vector<TokenId>& history) {
  return static_cast<int32_t>(digests_of(history).back());
}

void add_paper_salt(Request& request, int salt) {
  request.cache_salt = std::to_string(salt);
  request.sampling.top_k = salt;
}

PaperDevice::PaperDevice(EngineConfig config, CacheSizes sizes, uint64_t seed)
    : config_(std::move(config)),
      is_chain_(config_.speculation.method == DraftMethod::kMtp ||
                config_.speculation.method == DraftMethod::kEagle3),
      window_(sizes.window),
      states_(sizes.states),
      random_(seed) {
  for (std::vector<Cell>& kv : kv_) kv.resize(sizes.kv_pages * kPageTokens);
  kv_[kSliding].resize(sizes.sliding_pages * kPageTokens);
}

StepResult PaperDevice::run(const StepPlan& plan) {
  ensure(plan.number == ++step_, "a plan is missing");
  set_up(plan);
  pass(kDrafter, rows_of(plan.drafter_prefills));

  StepResult result{.number = plan.number, .scores = score(plan)};
  std::vector<Rows> batch = rows_of(plan.prefills);
  for (const Decode& decode : plan.decodes) {
    Slot& slot = slots_.at(decode.slot);
    const DecodeResult& decided =
        result.decodes.emplace_back(decide(slot, decode.max_drafts, plan.verify_rows > 0));
    if (decided.tokens.empty()) continue;
    if (!decided.grades.empty()) propose(slot, decided);
    batch.push_back({&slot,
                     {slot.length - 1, slot.length + decided.accepted},
                     decided.drafts - decided.accepted});
  }
  pass(kTarget, batch);
  if (window_ > 0) pass(kSliding, batch);
  save_states(plan);
  for (const Rows& rows : batch) advance_state(rows);
  if (is_head(config_.speculation.method)) pass(kDrafter, batch);

  for (const auto& [slot, right, wrong] : batch) {
    slot->length = static_cast<int>(slot->digests.size());
    if (right.contains(slot->length - 2)) slot->features_from_step = step_;
  }
  return result;
}

void PaperDevice::set_up(const StepPlan& plan) {
  for (const Admission& admission : plan.admissions) {
    slots_[admission.slot] = {digests_of(admission.tokens),
                              static_cast<int>(admission.tokens.size()), admission.max_length,
                              admission.sampling.seed,
                              static_cast<uint64_t>(admission.sampling.top_k)};
    start_state(slots_[admission.slot], admission);
  }
  for (const PageGrant& grant : plan.grants) {
    Slot& slot = slots_.at(grant.slot);
    std::vector<int32_t>& pages = grant.is_sliding ? slot.sliding_pages : slot.pages;
    if (grant.is_sliding && pages.empty()) pages.assign(grant.first_index, -1);
    ensure(grant.first_index == std::ssize(pages), "a grant does not follow the pages before it");
    pages.insert(pages.end(), grant.pages.begin(), grant.pages.end());
  }
}

void PaperDevice::start_state(Slot& slot, const Admission& admission) {
  ensure((admission.state == kNoState) == states_.empty(), "a state is missing, or not called for");
  if (states_.empty()) return;
  State state;
  if (admission.snapshot != kNoState) state = states_.at(admission.snapshot);
  ensure(state.holder == 0 && state.tokens == admission.snapshot_position &&
             state.digest == digest_before(slot, state.tokens),
         "a sequence starts from a snapshot of other tokens in step ", step_);
  slot.state = admission.state;
  slot.admission = state.holder = ++admissions_;
  states_.at(slot.state) = state;
}

void PaperDevice::save_states(const StepPlan& plan) {
  for (const StateSave& save : plan.saves) {
    ensure(std::ranges::count(plan.prefills, save.slot, &Chunk::slot) == 1 &&
               std::ranges::count(plan.saves, save.slot, &StateSave::slot) <= kMaxSavesPerChunk &&
               std::ranges::count(plan.saves, save.snapshot, &StateSave::snapshot) == 1,
           "the saves of step ", step_, " do not fit its chunks");
    const Range chunk = std::ranges::find(plan.prefills, save.slot, &Chunk::slot)->positions;
    ensure(save.position % kPageTokens == 0 && chunk.contains(save.position - 1),
           "a save is not at a page's edge in its chunk");
    states_.at(save.snapshot) = {0, save.position,
                                 digest_before(slots_.at(save.slot), save.position)};
  }
}

// Rejected drafts leave no trace in a state.
void PaperDevice::advance_state(const Rows& rows) {
  if (states_.empty()) return;
  const Slot& slot = *rows.slot;
  State& state = states_.at(slot.state);
  ensure(state.holder == slot.admission, "a sequence has lost its state by step ", step_);
  ensure(state.tokens == rows.right.begin, "position ", rows.right.begin, " meets the state of ",
         state.tokens, " tokens in step ", step_);
  state = {slot.admission, rows.right.end, digest_before(slot, rows.right.end)};
}

uint64_t PaperDevice::digest_before(const Slot& slot, int position) const {
  return position == 0 ? 0 : digest(kTarget, slot, position - 1);
}

std::vector<PaperDevice::Rows> PaperDevice::rows_of(const std::vector<Chunk>& chunks) {
  std::vector<Rows> batch;
  int rows = 0;
  for (const Chunk& chunk : chunks) {
    batch.push_back({&slots_.at(chunk.slot), chunk.positions});
    rows += chunk.positions.size();
  }
  ensure(rows <= config_.max_num_batched_tokens, "too many rows to prefill");
  return batch;
}

std::vector<PromptLogprobs> PaperDevice::score(const StepPlan& plan) {
  std::vector<PromptLogprobs> scores;
  for (const ScoredChunk& chunk : plan.scored) {
    for (int position = chunk.positions.begin; position < chunk.positions.end; ++position) {
      const auto runs_it = [&](const Chunk& prefill) {
        return prefill.slot == chunk.slot && prefill.positions.contains(position);
      };
      ensure(std::ranges::any_of(plan.prefills, runs_it), "a scored row is not in the batch");
      scores.emplace_back().rank = static_cast<int32_t>(slots_.at(chunk.slot).digests.at(position));
    }
  }
  return scores;
}

DecodeResult PaperDevice::decide(Slot& slot, int max_drafts, bool rows_are_scarce) {
  if (slot.length >= slot.max_length) return {};
  const int room = std::min(slot.max_length - 1, config_.max_draft_len + 1) - slot.length;
  const int proposed = std::clamp(room, 0, max_drafts);
  const auto up_to = [&](int most) { return static_cast<int>(random_() % (most + 1)); };
  DecodeResult result{.drafts = rows_are_scarce ? up_to(proposed) : proposed,
                      .grades = std::vector<Grade>(proposed, kBlindGrade)};
  result.accepted = up_to(result.drafts);
  for (int i = 0; i <= result.accepted; ++i) {
    result.tokens.push_back(token_after(slot.digests.back(), slot.seed));
    append_digest(slot.digests, result.tokens.back());
  }
  return result;
}

void PaperDevice::propose(Slot& slot, const DecodeResult& result) {
  const int length = slot.length;
  const int drafts = static_cast<int>(result.grades.size());
  if (config_.speculation.method == DraftMethod::kDraftModel) {
    const int right = std::min(result.accepted, drafts - 1);  // it never reads its last draft
    pass(kDrafter, {{&slot, {std::max(0, length - 2), length + right}, drafts - 1 - right}});
  } else if (is_chain_) {
    ensure(slot.features_from_step + 1 == step_, "a chain head has no features to start from");
    pass(kDrafter, {{&slot, {length - 2, length - 1}, drafts - 1}});
  } else if (config_.draft_block_rows > 0) {
    const int rows = std::min(config_.draft_block_rows, config_.max_model_len - (length - 1));
    pass(kDrafter, {{&slot, {length - 1, length - 1}, rows}});
  }
}

// Like a layer: all rows store their KV, and then all attend.
void PaperDevice::pass(Model model, const std::vector<Rows>& batch) {
  for (const auto& [slot, right, wrong] : batch) {
    for (int position = right.begin; position < right.end + wrong; ++position) {
      const uint64_t written = position < right.end ? digest(model, *slot, position) : 0;
      cell(model, *slot, position) = {written, ++writes_};
    }
  }
  for (const Rows& rows : batch) {
    // A drafter that reads the target's KV may go back one position further than the row does.
    const int first = model == kSliding ? std::max(0, rows.right.begin - window_) : 0;
    read(model, *rows.slot, {first / kTileKeys * kTileKeys, rows.right.end});
  }
}

void PaperDevice::read(Model model, Slot& slot, Range positions) {
  const char* name = std::array{"the target", "a sliding layer", "the drafter"}[model];
  std::vector<uint64_t>& seen = slot.writes_seen[model];
  seen.resize(slot.digests.size());
  for (int position = positions.begin; position < positions.end; ++position) {
    const Cell& found = cell(model, slot, position);
    ensure(found.digest == digest(model, slot, position), name, " reads wrong KV at position ",
           position, " in step ", step_);
    if (position >= slot.length - 2) continue;  // the sequence itself may still write there
    if (seen[position] == 0) seen[position] = found.write;
    ensure(found.write == seen[position], name, "'s KV at position ", position,
           " was written again while in use, by step ", step_);
  }
}

PaperDevice::Cell& PaperDevice::cell(Model model, const Slot& slot, int position) {
  const std::vector<int32_t>& pages = model == kSliding ? slot.sliding_pages : slot.pages;
  const int index = position / kPageTokens;
  ensure(index < std::ssize(pages) && pages[index] >= 0, "position ", position, " has no page");
  return kv_[model].at(pages[index] * kPageTokens + position % kPageTokens);
}

uint64_t PaperDevice::digest(Model model, const Slot& slot, int position) const {
  return slot.digests.at(position + (model == kDrafter && is_chain_ ? 1 : 0)) + slot.salt;
}

}  // namespace outrider
