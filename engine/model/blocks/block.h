#pragma once

// The parts that layers are made of. A block loads its own shard in its constructor, and computes
// from normed rows this rank's partial sum of the block's output. It never calls the communicator:
// the Stream does that.

#include <vector>

#include "engine/cache/kv_cache.h"
#include "engine/model/rotation.h"
#include "engine/model/workspace.h"

namespace outrider {

struct BlockContext {
  Device& device;
  Ops& ops;
  const ModelSpec& spec;
  const RotationTables& rotations;
  Matrix embedded;     // as Stream::embedded()
  Matrix next_weight;  // the next block's first, if that is a plain matrix
};

class Block {
 public:
  virtual ~Block() = default;

  // Those of its GEMMs, in the order of their use.
  virtual std::vector<Weight> weights() const = 0;
  virtual int experts_per_row() const { return 0; }

  // All blocks share the same memory, so what a block takes lasts only until the next block runs.
  virtual void take_workspace(Workspace& workspace) = 0;
  // Announces the block's shapes to the ops. It comes after take_workspace(), and before any pass.
  virtual void prepare(const BlockContext& context) = 0;
  virtual InputForm input_form() const = 0;
};

// Lets a token see those before it.
class Mixer : public Block {
 public:
  // It keeps keys and values, or a recurrent state. `runs` describes each pass in turn.
  virtual KvShape cache_shape() const { return {}; }
  virtual void attach(const KvLayer& /*cache*/) {}
  virtual std::optional<int> kv_source() const { return {}; }  // as in AttentionSpec
  virtual DeltaHeads state_heads() const { return {}; }
  virtual void attach_state(const StateLayer& /*state*/, const StateRuns& /*runs*/) {}

  // Writes the rows into the cache, and keeps what mix() needs of them.
  virtual void store(const Batch& batch, const Activations& in) = 0;
  // The same for rows that mix() will not get, if the model has_context_passes.
  virtual void store_context(const Batch& batch, const Activations& in) = 0;
  // The batch may be a leading part of store()'s.
  virtual void mix(const Batch& batch, const Matrix& partial) = 0;
};

// Works on each row alone.
class FeedForward : public Block {
 public:
  virtual void run(const Batch& batch, const Activations& in, const Matrix& partial) = 0;
};

}  // namespace outrider
