// sampling_traffic
// Prints the tables of docs/sampling.md: what one rank sends and holds in a speculative step. It
// needs no GPU, since it only captures the step and counts the collectives.

#include <array>
#include <iomanip>
#include <iostream>

#include "core/cpu/device.h"
#include "distributed/shard.h"
#include "sampling/sampler.h"

namespace outrider {
namespace {

constexpr int kVocabSize = 151'936;
constexpr int kDrafts = 4;
constexpr int kRowsPerSequence = 2 * kDrafts + 1;  // the drafts', then the target's
constexpr int kSequences = 64;                     // for the table of memory
constexpr std::array kRankCounts = {2, 4, 8};

// Rank 0, with nobody listening.
struct Meter final : Communicator {
  explicit Meter(int rank_count) : ranks(rank_count) {}

  int rank() const override { return 0; }
  int size() const override { return ranks; }
  void all_gather(const void* /*part*/, void* /*gathered*/, size_t bytes) override {
    ++collectives;
    sent_bytes += bytes;
  }
  void all_reduce(const Matrix& values) override { all_gather(nullptr, nullptr, values.bytes()); }

  int ranks;
  int collectives = 0;
  size_t sent_bytes = 0;
};

SamplerOptions options_for(int ranks, int sequences, VerificationRule rule = {}) {
  return {kVocabSize, shard_range(kVocabSize, 0, ranks, 32), sequences, sequences, kDrafts, rule};
}

size_t shard_bytes(int ranks) { return options_for(ranks, 1).shard.size() * sizeof(float); }

void step(Meter& meter, const SamplingParams& params, VerificationRule rule) {
  CpuDevice device(1);
  const auto sampler = make_sampler(device, meter, options_for(meter.ranks, 1, rule));
  const SamplerStages stages = stages_for(params, rule);
  Logprobs logprobs[kDrafts + 1];
  device.capture([&] {
    for (int index = 0; index < kDrafts; ++index) {
      sampler->draft({.rows = {nullptr, kVocabSize, 1}, .index = index, .stages = stages});
    }
    sampler->verify({.rows = {nullptr, kVocabSize, kDrafts + 1},
                     .sequences = 1,
                     .stages = stages,
                     .logprobs = logprobs});
  });
}

template <class Cell>
void print_row(const std::string& heading, const Cell& cell) {
  std::cout << "| " << heading;
  for (const int ranks : kRankCounts) std::cout << " | " << cell(ranks);
  std::cout << " |\n";
}

void print_heading(const std::string& heading) {
  print_row(heading, [](int ranks) { return std::to_string(ranks) + " ranks"; });
  std::cout << "|---|---|---|---|\n";
}

void print_traffic(const std::string& name, const SamplingParams& params,
                   VerificationRule rule = VerificationRule::kCoupled) {
  print_row(name, [&](int ranks) {
    Meter meter(ranks);
    step(meter, params, rule);
    return std::to_string(meter.sent_bytes * (ranks - 1)) + " (" +
           std::to_string(meter.collectives) + ")";
  });
}

void print_tables() {
  print_heading("Bytes received per rank, sequence and step (all-gathers)");
  print_traffic("Greedy, temperature, penalties, bias", {.repetition_penalty = 1.1F});
  print_traffic("`min_p`", {.min_p = 0.1F});
  print_traffic("20 logprobs", {.logprobs = kMaxTopLogprobs});
  print_traffic("`top_k` up to 64, with any `top_p`", {.top_k = 20, .top_p = 0.95F});
  print_traffic("`top_p` alone", {.top_p = 0.9F});
  print_traffic("`top_k` above 64 with `top_p`", {.top_k = 1000, .top_p = 0.9F});
  print_traffic("Ratio rule, unfiltered", {}, VerificationRule::kRatio);
  print_row("Dense gather, for comparison", [](int ranks) {
    return std::to_string(kRowsPerSequence * shard_bytes(ranks) * (ranks - 1)) + " (" +
           std::to_string(kDrafts + 1) + ")";
  });

  constexpr double kMegabyte = 1e6;
  constexpr size_t kTargetRows = kSequences * (kDrafts + 1);
  std::cout << '\n' << std::fixed << std::setprecision(1);
  print_heading("MB per rank for 64 sequences");
  print_row("The target's logits, sharded",
            [&](int ranks) { return kTargetRows * shard_bytes(ranks) / kMegabyte; });
  print_row("All of the sampler's own memory", [&](int ranks) {
    return sampler_memory_bytes(options_for(ranks, kSequences), ranks) / kMegabyte;
  });
  print_row("The target's logits after a dense gather",
            [&](int ranks) { return kTargetRows * shard_bytes(ranks) * ranks / kMegabyte; });
}

}  // namespace
}  // namespace outrider

int main() { outrider::print_tables(); }
