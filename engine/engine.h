#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/request.h"
#include "engine/schedule/load.h"

namespace outrider {

struct EngineInfo {
  std::string device_name;
  int64_t kv_cache_tokens = 0;
  int recurrent_states = 0;          // for running sequences and snapshots
  int64_t sliding_cache_tokens = 0;  // 0 without sliding layers
};

// Turns requests into tokens. Any thread may call it.
class Engine {
 public:
  // Ends every open request with kUnavailable, and leaves no rank behind.
  virtual ~Engine() = default;

  // Throws kInvalidArgument, kResourceExhausted or kUnavailable, and then never calls the sink.
  virtual RequestHandle submit(Request request, OutputSink sink) = 0;

  // Stops the work and drops the sink, soon but not at once: an output may still arrive. A handle
  // whose request has ended is ignored.
  virtual void cancel(RequestHandle handle) = 0;

  virtual EngineInfo info() const = 0;
  virtual EngineLoad load() const = 0;
};

struct StepReport {
  double seconds = 0;  // from its launch, or the end of the step before if that came later
  int decoding_sequences = 0;
  int prefill_tokens = 0;
};

struct EngineHooks {
  // Starts a program that passes the arguments appended to this command on to run_rank().
  std::vector<std::string> rank_command;
  // Polled while the ranks load; true makes start_engine throw kUnavailable.
  std::function<bool()> interrupted;
  // Called once, on the engine's thread, if a rank fails after start-up. Open requests have ended
  // with kUnavailable by then, and the engine takes no more.
  std::function<void(const Error&)> on_failure;
  // Called on the engine's thread as each step ends, so it must be quick.
  std::function<void(const StepReport&)> on_step;
  ClusterOptions cluster;
  SamplingParams default_sampling;  // of the model; the ranks capture its graphs at start-up
};

// Starts the ranks and returns when they are ready. They die with the calling thread.
std::unique_ptr<Engine> start_engine(const EngineConfig& config, EngineHooks hooks);

}  // namespace outrider
