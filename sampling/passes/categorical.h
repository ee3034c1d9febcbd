#pragma once

// Races over weights that the caller has stored.

#include "sampling/passes/race.h"
#include "sampling/primitives.h"
#include "sampling/source.h"

namespace outrider {

struct StoredWeights {
  CategoricalArgs args;
  Range shard;
  Purpose purpose = Purpose::kToken;
  const float* subtracted = nullptr;  // laid out like the weights; optional
  const TokenId* excluded = nullptr;  // [rows]; optional
  bool retries = false;               // run only the rows that have no token yet

  struct Weights {
    bool runs = false;
    Noise noise;
    Source given;
    Source subtracted;
    TokenId excluded = kNoToken;

    OUTRIDER_PORTABLE Quad weights(TokenId first) const {
      const Quad less = subtracted.columns != nullptr ? subtracted.fetch(first) : Quad{};
      Quad weights = given.fetch(first);
      for (int i = 0; i < kQuadSize; ++i) {
        weights[i] = first + i == excluded ? 0 : weights[i] - larger(0.0F, less[i]);
      }
      return weights;
    }
  };

  OUTRIDER_PORTABLE Weights of(int row) const {
    const Controls& controls = args.controls.controls[row];
    const int64_t offset = int64_t{row} * args.weights.stride;
    return {.runs = !retries || args.tokens[row] == kNoToken,
            .noise = {controls.seed, controls.choice, args.controls.position[row], 0, purpose},
            .given = {args.weights.values + offset, shard},
            .subtracted = {subtracted != nullptr ? subtracted + offset : nullptr, shard},
            .excluded = excluded != nullptr ? excluded[row] : kNoToken};
  }
};

struct CollectWinners {
  Mailbox<Standing> winners;
  TokenId* tokens = nullptr;
  bool retries = false;

  OUTRIDER_PORTABLE void operator()(int row) const {
    if (!retries || tokens[row] == kNoToken) tokens[row] = winner_of(winners, row);
  }
};

}  // namespace outrider
