#include "sampling/pipeline.h"

#include <algorithm>

#include "core/error.h"
#include "sampling/passes/draw.h"
#include "sampling/passes/peak.h"
#include "sampling/passes/probabilities.h"
#include "sampling/passes/rank.h"
#include "sampling/passes/top_tokens.h"
#include "sampling/scan.h"

namespace outrider {

namespace {

void validate(const PipelineOptions& options) {
  require(options.vocab_size > 0 && options.vocab_size <= kMaxVocabSize,
          "the sampler's vocab_size must be from 1 to ", kMaxVocabSize, ", not ",
          options.vocab_size);
  const auto [begin, end] = options.shard;
  require(0 <= begin && begin <= end && end <= options.vocab_size &&
              (options.ranks > 1 || end - begin == options.vocab_size),
          "the sampler's shard [", begin, ", ", end, ") does not fit ", options.vocab_size,
          " tokens on ", options.ranks, " ranks");
  require(options.max_rows > 0, "the sampler's max_rows must be positive");
  require(std::isfinite(options.soft_cap) && options.soft_cap >= 0,
          "the sampler's soft_cap must be finite and at least 0, not ", options.soft_cap);
}

}  // namespace

Pipeline::Layout::Layout(Arena& arena, const PipelineOptions& options) {
  validate(options);
  const size_t groups = size_t{1} * options.max_rows * groups_of(options.shard).size();
  const size_t messages = size_t{1} * options.max_rows * options.ranks;
  summaries = arena.take<GroupSummary>(groups);
  peaks = arena.take<uint32_t>(messages * PeakMail::width(kListedTopKStage));
  histograms = arena.take<Mass>(messages * kBins);
  picks = arena.take<Pick>(messages);
  proposals = arena.take<ProposalLogits>(messages);
  winners = arena.take<Standing>(messages);
  logprobs = arena.take<ShardLogprobs>(messages);
  counts = arena.take<int32_t>(messages);
}

Pipeline::Pipeline(Device& device, Communicator& communicator, const PipelineOptions& options)
    : device_(device),
      communicator_(communicator),
      shard_(options.shard),
      max_rows_(options.max_rows),
      memory_(device, options) {}

size_t Pipeline::memory_bytes(const PipelineOptions& options) {
  return layout_bytes<Layout>(options);
}

void Pipeline::require_fit(const FloatRows& rows) const {
  require(rows.count >= 0 && rows.count <= max_rows_, "the sampler was given ", rows.count,
          " rows, but has room for ", max_rows_);
  require(rows.stride >= shard_.size(), "the rows' stride is ", rows.stride, ", but the shard has ",
          shard_.size(), " tokens");
}

template <class Pass, class T>
void Pipeline::exchange(int blocks, Pass pass, const Mailbox<T>& mail) {
  if (mail.ranks > 1) {
    for_each_block(device_, blocks, Pass{pass.send, pass.receive, true, false});
    gather(mail);
    pass.sends = false;
  }
  for_each_block(device_, blocks, pass);
}

// Small batches get small tiles, so that even one row fills a GPU.
Tiling Pipeline::tiling(int rows) const {
  constexpr int kMostGroups = 128;
  constexpr int kFewestGroups = 16;
  const int wanted_tiles = device_.kind() == DeviceKind::kCuda ? 1024 : 0;
  const Range groups = groups_of(shard_);
  const int tiles =
      std::clamp(wanted_tiles / std::max(rows, 1), ceil_div(groups.size(), kMostGroups),
                 ceil_div(groups.size(), kFewestGroups));
  return {groups, std::max(tiles, 1)};
}

RowBatch Pipeline::scan(const PlannedRows& planned) {
  const RowBatch batch{planned.rows, planned.count, groups_of(shard_), memory_->summaries};
  if (batch.count == 0 || batch.groups.size() == 0) return batch;
#if OUTRIDER_WITH_CUDA
  if (device_.kind() == DeviceKind::kCuda) {
    cuda_scan(device_, batch);
    return batch;
  }
#endif
  cpu_scan(device_, batch);
  return batch;
}

void Pipeline::share_peaks(const RowBatch& batch, SamplerStages stages) {
  const PeakMail mail{mailbox(memory_->peaks, batch.count, PeakMail::width(stages))};
  const auto histograms = mailbox(memory_->histograms, batch.count, kBins);
  exchange(batch.count, PeakPass{{batch, mail}, {batch, mail, histograms}}, mail.words);
}

template <class Measure>
void Pipeline::search(const RowBatch& batch, Range rounds) {
  const Tiling split = tiling(batch.count);
  const auto histograms = mailbox(memory_->histograms, batch.count, kBins);
  for (int number = rounds.begin; number < rounds.end; ++number) {
    const SearchRound<Measure> round{batch, histograms, number};
    for_each_block(device_, batch.count * split.tiles, Tally<Measure>{round, split});
    gather(histograms);
    for_each_block(device_, batch.count, Narrow<Measure>{round});
  }
}

void Pipeline::draw(const RowBatch& batch, bool provisional, Pick* picks) {
  const auto mail = mailbox(memory_->picks, batch.count);
  exchange(batch.count, DrawPass{{batch, mail}, {batch, mail, provisional, picks}}, mail);
}

void Pipeline::pick(const PlannedRows& planned, Pick* picks) {
  const auto runs = [&](SamplerStages stages) { return (planned.stages & stages) != 0; };
  const RowBatch batch = scan(planned);
  if (runs(kPeakStages)) share_peaks(batch, planned.stages);
  if (runs(kSearchedTopKStage)) search<ByCount>(batch, {0, ByCount::kRounds});
  if (runs(kNucleusStage)) {
    search<ByMass>(batch, {0, 1});
    if (!runs(kMassStage)) draw(batch, /*provisional=*/true, nullptr);
    search<ByMass>(batch, {1, ByMass::kRounds});
  }
  draw(batch, /*provisional=*/false, picks);
}

void Pipeline::match_drafts(const Chains& chains) {
  for_each_block(device_, chains.count, MatchDrafts{chains});
}

void Pipeline::test_ratios(const Chains& chains, int rows, const DraftRows& drafts) {
  const RatioRound round{chains, drafts, mailbox(memory_->proposals, rows), winners(chains.count)};
  exchange(chains.count, RatioPass{{round}, {round}}, round.proposals);
  race(Residuals{round}, chains.count);
  for_each_block(device_, chains.count, CommitCorrections{round});
}

void Pipeline::share_logprobs(const RowBatch& batch, Logprobs* logprobs) {
  const auto mail = mailbox(memory_->logprobs, batch.count);
  exchange(batch.count, LogprobsPass{{batch, mail}, {batch, mail, logprobs}}, mail);
}

void Pipeline::report_logprobs(const PlannedRows& planned, Logprobs* logprobs) {
  for_each(device_, planned.count, ReopenForLogprobs{planned.rows});
  share_logprobs(scan(planned), logprobs);
}

void Pipeline::score(const PlannedRows& planned, Logprobs* logprobs, int32_t* token_ranks) {
  const RowBatch batch = scan(planned);
  share_logprobs(batch, logprobs);
  const auto counts = mailbox(memory_->counts, batch.count);
  exchange(batch.count,
           RankPass{{batch, mailbox(memory_->logprobs, batch.count), counts},
                    {batch, counts, token_ranks}},
           counts);
}

// The lists borrow the histograms' memory, which every search clears before it starts.
void Pipeline::list_top_tokens(const PlannedRows& planned, int k, TokenLogit* top) {
  static_assert(kMaxListedTopK <= kBins);
  const RowBatch batch = scan(planned);
  const Mailbox<Standing> lists = mailbox(memory_->histograms, batch.count, k);
  exchange(batch.count, TopTokensPass{{batch, lists}, {lists, top}}, lists);
}

void Pipeline::write_probabilities(const PlannedRows& planned, float* probabilities, int stride) {
  const Tiling split = tiling(planned.count);
  for_each_block(device_, planned.count * split.tiles,
                 WriteProbabilities{planned.rows, shard_, split, probabilities, stride});
}

}  // namespace outrider
