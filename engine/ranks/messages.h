#pragma once

// The conversation between the server and each rank:
//   EngineConfig -> Connected and Loaded, then Start -> Ready, then StepPlan -> StepResult over and
//   over.
// A rank also sends a Heartbeat now and then, and may answer anything with a Failure.
// Between the plans, and apart from them: a Vocabulary, GrammarPiece... -> GrammarLoaded, and
// DropGrammars.

#include <string>
#include <string_view>
#include <variant>

#include "core/error.h"
#include "distributed/link_check.h"
#include "distributed/wire.h"
#include "engine/options.h"
#include "engine/schedule/cache_sizes.h"
#include "engine/schedule/plan.h"
#include "engine/schedule/step_costs.h"

namespace outrider {

struct Start {
  CacheSizes sizes;
  SamplerStages default_stages = 0;  // as in Worker::start()
};

struct Heartbeat {
  uint64_t work_done = 0;  // changes while a step advances, where the rank can tell
};

// The first exchange between the ranks has been checked. A lone rank has no times.
struct Connected {
  ReduceTime one_row;
  ReduceTime many_rows;
  double full_step_seconds = 0;  // of all the sums in a step, projected from many_rows
};

struct Loaded {
  std::string device_name;
  CacheSizes sizes_possible;
};

struct Ready {
  StepCosts costs;
};

struct GrammarPiece {
  GrammarId id = kNoGrammar;
  GrammarImage image;  // with the next part of the serialized form
  bool is_last = false;
};

struct GrammarLoaded {
  GrammarId id = kNoGrammar;
  std::string failure;  // empty if it was
};

struct DropGrammars {
  std::vector<GrammarId> ids;
};

struct Failure {
  ErrorCode code = ErrorCode::kInternal;
  std::string message;
};

using ToRank = std::variant<EngineConfig, Start, StepPlan, Vocabulary, GrammarPiece, DropGrammars>;
using FromRank =
    std::variant<Heartbeat, Loaded, Ready, StepResult, Failure, GrammarLoaded, Connected>;

std::string encode_to_rank(ToRank message);
std::string encode_from_rank(FromRank message);
ToRank decode_to_rank(std::string_view bytes);
FromRank decode_from_rank(std::string_view bytes);

}  // namespace outrider
