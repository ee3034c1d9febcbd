#include <algorithm>
#include <array>

#include "tests/engine/ops/delta_net_problem.h"

namespace outrider {
namespace {

using DeltaStep = DeltaNetProblem::Step;

Table run_whole_text(DeltaNetProblem& problem, int length, bool has_scratch = true) {
  problem.states().admit(0, 0, kNoState, 0);
  return problem.run({.chunks = {{0, {0, length}}}, .has_scratch = has_scratch});
}

// Errors pass through the state, so they are judged against the size of a head's whole row. A GPU
// rounds nine operands on the way, as flash-linear-attention does.
void check_delta_net(Rig& rig, const DeltaHeads& heads) {
  constexpr int kLength = 150;
  DeltaNetProblem problem(rig, heads, kLength);
  const Table got = run_whole_text(problem, kLength);
  const Table expected = problem.reference();
  const double error =
      rig.device().kind() == DeviceKind::kCuda ? 8 * epsilon_of(rig.dtype()) : 1e-4;
  for (int row = 0; row < kLength; ++row) {
    for (int first = 0; first < got.cols; first += heads.value_dim) {
      double top = 0;
      for (const double value : expected[row].subspan(first, heads.value_dim)) {
        top = std::max(top, std::abs(value));
      }
      for (int col = first; col < first + heads.value_dim; ++col) {
        rig.expect_near(got, row, col, {expected[row][col], error * top});
      }
    }
  }
}

TEST_P(OpsTest, DeltaNetMatchesTheRecurrence) {
  if (on_cpu()) run_case("small", [](Rig& rig) { check_delta_net(rig, {2, 6, 8, 24}); });
  run_large_case("2/6 heads", [](Rig& rig) { check_delta_net(rig, {2, 6, 128, 128}); });
}

// Takes every slot through the text in its own way, over and over, and expects the bits of one long
// chunk: chunks of any size, then decoding with any number of drafts and of accepted ones.
class DeltaNetWalk {
 public:
  DeltaNetWalk(Rig& rig, const DeltaHeads& heads)
      : rig_(rig), problem_(rig, heads, kLength), whole_(run_whole_text(problem_, kLength)) {}

  void run(int steps) {
    rig_.now_checking("without scratch");
    const Table unprepared = run_whole_text(problem_, kLength, false);
    for (int row = 0; row < kLength; ++row) rig_.expect_same(unprepared, row, whole_[row]);
    for (int number = 0; number < steps; ++number) {
      for (int slot = 0; slot < DeltaNetProblem::kSlots; ++slot) {
        if (walkers_[slot].position == kLength) restart(slot);
      }
      DeltaStep step{.has_scratch = number % 4 != 0};
      for (int slot = 0; slot < DeltaNetProblem::kSlots; ++slot) advance(slot, step);
      rig_.now_checking(concat("step ", number));
      check(step);
    }
    ensure(resumed_ > 0, "no sequence started from a snapshot");
  }

 private:
  static constexpr int kLength = 120;

  struct Walker {
    int position = kLength;
    int prompt_end = 0;
  };

  void restart(int slot) {
    const int snapshot = rig_.random_below(DeltaNetProblem::kSnapshots);
    const int position = rig_.random_below(2) * saved_at_[snapshot];
    problem_.states().admit(slot, slot,
                            position > 0 ? DeltaNetProblem::kSlots + snapshot : kNoState, position);
    walkers_[slot] = {position, position + rig_.random_below(kLength - position)};
    resumed_ += position > 0 ? 1 : 0;
  }

  void advance(int slot, DeltaStep& step) {
    auto& [position, prompt_end] = walkers_[slot];
    if (position < prompt_end) {
      const int most = std::array{2, 20, kLength}[rig_.random_below(3)];
      const Range chunk{position, std::min(prompt_end, position + 1 + rig_.random_below(most))};
      if (step.saves.empty()) save(slot, chunk, step);
      step.chunks.push_back({slot, chunk});
      position = chunk.end;
    }
    if (position < prompt_end || rig_.random_below(8) == 0) {
      step.decodes.push_back({.rows = 1});  // padding
      return;
    }
    const int rows = std::array{1, 4, DeltaNetProblem::kMaxDecodeRows}[rig_.random_below(3)];
    const int accepted = rig_.random_below(2) == 0 ? rows : 1 + rig_.random_below(rows);
    step.decodes.push_back({slot, position, rows, std::min(accepted, kLength - position)});
    position += step.decodes.back().true_rows;
  }

  void save(int slot, Range chunk, DeltaStep& step) {
    int position = chunk.end / kPageTokens * kPageTokens;
    for (int i = 0; i < DeltaNetProblem::kSnapshots && position > chunk.begin; ++i) {
      step.saves.push_back({slot, position, DeltaNetProblem::kSlots + i});
      saved_at_[i] = position;
      position -= kPageTokens;
    }
  }

  void check(const DeltaStep& step) {
    const Table got = problem_.run(step);
    int row = 0;
    for (const auto& [slot, position, rows, true_rows] : step.decodes) {
      if (slot == kNoSlot) rig_.expect_blank(got, row);
      for (int i = 0; i < true_rows; ++i) rig_.expect_same(got, row + i, whole_[position + i]);
      row += rows;
    }
    for (const auto& [slot, positions] : step.chunks) {
      for (int i = positions.begin; i < positions.end; ++i) rig_.expect_same(got, row++, whole_[i]);
    }
  }

  Rig& rig_;
  DeltaNetProblem problem_;
  Table whole_;
  std::array<Walker, DeltaNetProblem::kSlots> walkers_;
  std::array<int, DeltaNetProblem::kSnapshots> saved_at_{};
  int resumed_ = 0;
};

TEST_P(OpsTest, DeltaNetIsRowInvariant) {
  if (on_cpu()) run_case("small", [](Rig& rig) { DeltaNetWalk(rig, {2, 4, 8, 16}).run(100); });
  run_large_case("2/6 heads", [&](Rig& rig) {
    DeltaNetWalk(rig, {2, 6, 128, 128}).run(on_cpu() ? 30 : 150);
  });
}

}  // namespace
}  // namespace outrider
