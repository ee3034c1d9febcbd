#include "bench/step/invariance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "bench/step/traced_ops.h"
#include "core/hash.h"
#include "engine/model/batch_buffers.h"
#include "engine/model/decoder.h"
#include "engine/step/specs.h"

namespace outrider {
namespace {

constexpr int kProbeTokens = 300;
constexpr int kComparedRows = 8;
enum Role : uint8_t { kProbe, kBefore, kAfter, kRoles };  // each has the slot of its number

ModelSpec all_rows_spec(const EngineConfig& config) {
  ModelSpec spec = target_spec(config);
  spec.max_rows = spec.max_logit_rows = config.max_num_batched_tokens;
  spec.max_slots = kRoles;
  return spec;
}

// A batch of the probe's positions amid rows of two other sequences.
struct Placement {
  int rows_before = 0;
  Range positions;
  int rows_after = 0;
};

class ProbedModel {
 public:
  ProbedModel(Device& device, Ops& ops, const EngineConfig& config)
      : device_(device),
        max_rows_(config.max_num_batched_tokens),
        ops_(device, ops),
        decoder_({device, *communicator_, ops_}, all_rows_spec(config)),
        logits_(decoder_.logits_workspace()) {
    std::vector<int32_t> numbers(tokens_.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    pages_.upload({numbers.data(), pages_.size()});
    for (int32_t& number : numbers) number = static_cast<int>(mix_bits(number) % config.vocab_size);
    tokens_.upload(numbers);
    decoder_.allocate_kv(kRoles * slot_pages_, {pages_.data(), slot_pages_});
    decoder_.allocate_states(kRoles + 1);
  }

  // Takes a recurrent model's probe back to `position`, from the snapshot that the first call
  // makes.
  void rewind(int position) {
    if (!decoder_.spec().config.is_recurrent()) return;
    constexpr StateSave kSave{kProbe, (kProbeTokens - 2 * kPageTokens) / kPageTokens * kPageTokens,
                              kRoles};
    decoder_.admit_state(kProbe, kProbe);
    if (position == 0) return;
    if (!std::exchange(has_snapshot_, true))
      forward(std::array{Chunk{kProbe, {0, kSave.position}}}, {&kSave, 1});
    decoder_.admit_state(kProbe, kProbe, kSave.snapshot, kSave.position);
    forward(std::array{Chunk{kProbe, {kSave.position, position}}});
  }

  // The logits of the probe's last positions, up to kComparedRows.
  std::vector<float> run(const Placement& placement) {
    const auto& [rows_before, positions, rows_after] = placement;
    for (const Role role : {kBefore, kAfter}) decoder_.admit_state(role, role);
    const Chunk chunks[] = {
        {kBefore, {0, rows_before}}, {kProbe, positions}, {kAfter, {0, rows_after}}};
    const Batch batch = forward(chunks);
    decoder_.logits(logits_.top(batch.rows));
    const int rows = std::min(positions.size(), kComparedRows);
    const Matrix kept = logits_.slice(rows_before + positions.size() - rows, rows);
    std::vector<float> values(kept.size());
    device_.copy(values.data(), kept.data, kept.bytes());
    device_.synchronize();
    return values;
  }

  // What each op makes of the probe's last position.
  std::vector<OpResult> trace(const Placement& placement) {
    rewind(placement.positions.begin);
    ops_.start_trace(placement.rows_before + placement.positions.size() - 1);
    run(placement);
    return ops_.finish_trace();
  }

 private:
  Batch forward(std::span<const Chunk> chunks, std::span<const StateSave> saves = {}) {
    const Batch none = buffers_.uniform(0, 0);
    const Batch batch =
        buffers_.append(none, chunks, {.tokens = tokens_.data(), .stride = max_rows_});
    decoder_.open_states(none, chunks, saves);
    decoder_.forward(batch, batch);
    return batch;
  }

  Device& device_;
  int max_rows_;
  int slot_pages_ = ceil_div(max_rows_, kPageTokens);
  std::unique_ptr<Communicator> communicator_ = make_communicator(device_);
  TracedOps ops_;
  Decoder decoder_;
  Matrix logits_;
  BatchBuffers buffers_{device_, max_rows_};
  Buffer<TokenId> tokens_{device_, size_t{kRoles} * max_rows_};
  Buffer<int32_t> pages_{device_, size_t{kRoles} * slot_pages_};
  bool has_snapshot_ = false;
};

std::vector<float> one_row_at_a_time(ProbedModel& model) {
  std::vector<float> last_rows;
  std::vector<float> previous;
  model.rewind(0);
  for (int position = 0; position < kProbeTokens; ++position) {
    std::vector<float> row = model.run({.positions = {position, position + 1}});
    ensure(std::ranges::all_of(row, [](float x) { return std::isfinite(x); }) && row != previous,
           "the logits at position ", position, " would make the comparison meaningless");
    if (position >= kProbeTokens - kComparedRows) {
      last_rows.insert(last_rows.end(), row.begin(), row.end());
    }
    previous = std::move(row);
  }
  return last_rows;
}

bool agrees(ProbedModel& model, const Placement& placement, std::span<const float> standard) {
  model.rewind(placement.positions.begin);
  const std::vector<float> got = model.run(placement);
  return std::memcmp(got.data(), standard.last(got.size()).data(), std::span(got).size_bytes()) ==
         0;
}

// Another order of sums differs in every run, and at one op. A race does so only now and then, and
// one between kernels not at all in a trace.
std::string diagnose(ProbedModel& model, const Placement& placement) {
  constexpr int kRuns = 8;
  const std::vector<float> standard = one_row_at_a_time(model);  // which also mends the probe's KV
  const std::vector<OpResult> alone = model.trace({.positions = {kProbeTokens - 1, kProbeTokens}});
  const std::vector<OpResult> batched = model.trace(placement);
  int failures = 0;
  for (int run = 0; run < kRuns; ++run) failures += agrees(model, placement, standard) ? 0 : 1;
  const auto first = std::ranges::mismatch(alone, batched).in1;
  return concat(", and so in ", failures, " of ", kRuns, " more runs. With a wait after each, ",
                first == alone.end() ? "no op differs"
                                     : concat("the first op to differ is number ",
                                              first - alone.begin(), ": ", first->op));
}

}  // namespace

int check_row_invariance(Device& device, Ops& ops, const EngineConfig& config) {
  ProbedModel model(device, ops, config);
  const std::vector<float> standard = one_row_at_a_time(model);
  int compared = 0;
  for (const int rows : {2,   5,   8,   9,   16,   17,   32,   33,   64,   100,
                         129, 256, 300, 512, 1000, 1280, 2048, 3000, 5120, 8192}) {
    if (rows > config.max_num_batched_tokens) break;
    for (const int own : {1, 5, 16, kProbeTokens}) {
      const int others = rows - own;
      if (others < 0) continue;
      for (const int before : {0, others / 2, others}) {
        const Placement placement{before, {kProbeTokens - own, kProbeTokens}, others - before};
        if (!agrees(model, placement, standard)) {
          fail(ErrorCode::kInternal, own, " rows from row ", before, " of ", rows,
               " have other logits than alone", diagnose(model, placement));
        }
        compared += std::min(own, kComparedRows);
      }
    }
  }
  return compared;
}

}  // namespace outrider
