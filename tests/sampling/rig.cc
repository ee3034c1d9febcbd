#include "tests/sampling/rig.h"

#include <algorithm>
#include <cmath>

#include "distributed/shard.h"
#include "sampling/controls.h"

namespace outrider {
namespace {

constexpr int kTableStride = 64;
constexpr int kVerifyCall = -1;  // draft calls go by their index

}  // namespace

Rig::Rig(Device& device, Communicator& communicator, const RigOptions& options)
    : device_(device),
      options_(options),
      shard_(shard_range(options.vocab_size, communicator.rank(), communicator.size(),
                         options.aligned ? 32 : 1)),
      stride_(options.aligned ? round_up(shard_.size() + 1, 8) : (shard_.size() + 1) | 1),
      sequences_(options.padding + options.slots),
      rows_(sequences_ * (options.max_drafts + 1)),
      sampler_(make_sampler(device, communicator,
                            {.vocab_size = options.vocab_size,
                             .shard = shard_,
                             .max_slots = options.slots,
                             .max_sequences = sequences_,
                             .max_drafts = std::max(1, options.max_drafts),
                             .rule = options.rule,
                             .draft_method = options.draft_method,
                             .soft_cap = options.soft_cap})),
      logits_(device, rows_ * stride_),
      draft_logits_(device, rows_ * stride_),
      table_(device, options.slots * kTableStride),
      length_(device, options.slots),
      slot_(device, rows_),
      position_(device, rows_),
      first_row_(device, sequences_),
      draft_count_(device, sequences_),
      picks_(device, sequences_),
      verdicts_(device, sequences_),
      logprobs_(device, rows_) {}

void Rig::admit(int slot, const SamplingParams& params, const Tokens& tokens, int prompt_length) {
  sampler_->admit(slot, params, tokens, prompt_length);
  tokens_.resize(std::max<size_t>(tokens_.size(), slot + 1));
  stages_.resize(tokens_.size());
  tokens_[slot] = tokens;
  stages_[slot] = stages_for(params, options_.rule);
}

SamplerStages Rig::stages() const {
  SamplerStages all = options_.extra_stages;
  for (const SamplerStages stages : stages_) all |= stages;
  return all;
}

TokenTable Rig::table() const { return {table_.data(), length_.data(), kTableStride}; }

void Rig::run(int call, const std::function<void()>& enqueue) {
  if (!options_.graphs) return enqueue();
  std::unique_ptr<Graph>& graph = graphs_[{call, stages()}];
  if (!graph) graph = device_.capture(enqueue);
  graph->replay();
}

std::vector<Rig::HostRow> Rig::last_rows() const {
  std::vector<HostRow> rows(sequences_);
  for (int slot = 0; slot < std::ssize(tokens_); ++slot) {
    rows[options_.padding + slot] = {slot, tokens_[slot]};
  }
  return rows;
}

// Everything that the sampler must not read is NaN, the columns past the shard included.
LogitRows Rig::upload(const std::vector<HostRow>& rows, const Model& model, Buffer<float>& logits,
                      int first_row) {
  Logits columns(rows.size() * stride_, NAN);
  Tokens table(table_.size());
  std::vector<int32_t> lengths(length_.size());
  std::vector<int32_t> slots;
  std::vector<int32_t> positions;
  for (const auto& [slot, history] : rows) {
    if (slot != kNoSlot) {
      ensure(history.size() <= kTableStride, "the rig's token table is full");
      const Logits whole = model(slot, history);
      std::copy_n(whole.begin() + shard_.begin, shard_.size(), &columns[slots.size() * stride_]);
      std::ranges::copy(history, &table[slot * kTableStride]);
      lengths[slot] = tokens_[slot].size();
    }
    slots.push_back(slot);
    positions.push_back(static_cast<int>(history.size()) - 1);
  }
  logits.upload(columns, first_row * stride_);
  table_.upload(table);
  length_.upload(lengths);
  slot_.upload(slots);
  position_.upload(positions);
  return {logits.data() + first_row * stride_, stride_, static_cast<int>(rows.size()), slot_.data(),
          position_.data()};
}

std::vector<Pick> Rig::draft(const std::vector<HostRow>& rows, const Model& model, int index) {
  const DraftArgs args{.rows = upload(rows, model, draft_logits_, index * sequences_),
                       .index = index,
                       .table = table(),
                       .stages = stages(),
                       .picks = picks_.data()};
  run(index, [&] { sampler_->draft(args); });
  const std::vector<Pick> picks = picks_.download();
  for (size_t i = 0; i < rows.size(); ++i) {
    ensure(rows[i].slot != kNoSlot || picks[i].id == kNoToken, "a padding row has a pick");
  }
  const auto first = picks.begin() + options_.padding;
  return {first, first + std::ssize(tokens_)};
}

std::vector<Pick> Rig::pick(const Model& model) { return draft(last_rows(), model, 0); }

std::vector<Logits> Rig::probabilities(const Model& model) {
  const Buffer<float> out(device_, Logits(sequences_ * stride_, NAN));
  sampler_->probabilities({upload(last_rows(), model, logits_), table(), stages(), out.data()});
  const Logits all = out.download();
  std::vector<Logits> rows;
  for (size_t slot = 0; slot < tokens_.size(); ++slot) {
    const auto first = all.begin() + (options_.padding + slot) * stride_;
    rows.emplace_back(first, first + shard_.size());
  }
  return rows;
}

std::vector<Tokens> Rig::propose(const StepOptions& options) {
  std::vector<Tokens> drafts(tokens_.size());
  std::vector<HostRow> rows = last_rows();
  for (int index = 0; index < options_.max_drafts && options.draft; ++index) {
    for (HostRow& row : rows) {
      if (row.slot != kNoSlot && options.drafts && options.drafts(row.slot) <= index) row = {};
    }
    const std::vector<Pick> picks = draft(rows, options.draft, index);
    for (HostRow& row : rows) {
      if (row.slot == kNoSlot) continue;
      TokenId token = picks[row.slot].id;
      if (options.script) token = options.script(row.slot, row.history, token);
      if (token == kNoToken) {
        row = {};
        continue;
      }
      drafts[row.slot].push_back(token);
      row.history.push_back(token);
    }
  }
  return drafts;
}

void Rig::verify(const std::vector<Tokens>& drafts, const Model& target) {
  std::vector<HostRow> rows(options_.padding);
  std::vector<int32_t> first_row(sequences_);
  std::vector<int32_t> counts(sequences_, -1);
  for (int slot = 0; slot < std::ssize(drafts); ++slot) {
    first_row[options_.padding + slot] = rows.size();
    counts[options_.padding + slot] = drafts[slot].size();
    rows.push_back({slot, tokens_[slot]});
    for (const TokenId token : drafts[slot]) {
      HostRow next = rows.back();
      next.history.push_back(token);
      rows.push_back(std::move(next));
    }
  }
  rows.resize(rows_);
  first_row_.upload(first_row);
  draft_count_.upload(counts);
  const VerifyArgs args{.rows = upload(rows, target, logits_),
                        .sequences = sequences_,
                        .first_row = first_row_.data(),
                        .drafts = draft_count_.data(),
                        .table = table(),
                        .draft_logits = draft_logits_.data(),
                        .draft_rows = sequences_,
                        .stages = stages(),
                        .verdicts = verdicts_.data(),
                        .logprobs = logprobs_.data()};
  run(kVerifyCall, [&] { sampler_->verify(args); });
}

std::vector<Outcome> Rig::step(const StepOptions& options) {
  const std::vector<Tokens> drafts = propose(options);
  verify(drafts, options.target);
  const std::vector<Verdict> verdicts = verdicts_.download();
  const bool reports = (stages() & kLogprobsStage) != 0;
  const auto logprobs = reports ? logprobs_.download() : std::vector<Logprobs>();
  std::vector<Outcome> outcomes;
  size_t row = options_.padding;
  for (size_t slot = 0; slot < drafts.size(); ++slot) {
    const Verdict verdict = verdicts[options_.padding + slot];
    Outcome& outcome = outcomes.emplace_back(Outcome{drafts[slot], verdict});
    if (reports) outcome.logprobs.assign(&logprobs[row], &logprobs[row] + drafts[slot].size() + 1);
    row += drafts[slot].size() + 1;
    Tokens& tokens = tokens_[slot];
    tokens.insert(tokens.end(), drafts[slot].begin(), drafts[slot].begin() + verdict.accepted);
    if (verdict.next != kNoToken) tokens.push_back(verdict.next);
  }
  return outcomes;
}

Logits normal_logits(int vocab_size, float spread, std::mt19937& random) {
  std::normal_distribution<float> normal;
  Logits logits(vocab_size);
  for (float& logit : logits) logit = spread * normal(random);
  return logits;
}

Model rows_by_slot(const std::vector<Logits>& rows) {
  return [rows = std::make_shared<std::vector<Logits>>(rows)](int slot, const Tokens& /*history*/) {
    return (*rows)[slot];
  };
}

Model chain_model(int vocab_size, float spread, float blur) {
  constexpr int kStates = 7;
  std::mt19937 random(1);
  std::vector<Logits> rows;
  for (int state = 0; state < kStates; ++state) {
    Logits& row = rows.emplace_back(normal_logits(vocab_size, spread, random));
    const Logits error = normal_logits(vocab_size, blur, random);
    std::ranges::transform(row, error, row.begin(), std::plus());
  }
  return [rows](int /*slot*/, const Tokens& history) { return rows[history.back() % kStates]; };
}

}  // namespace outrider
