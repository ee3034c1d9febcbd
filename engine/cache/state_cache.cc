#include "engine/cache/state_cache.h"

#include <algorithm>

#include "core/for_each.h"

namespace outrider {
namespace {

size_t aligned_bytes(const StateLayer& layer) { return round_up<size_t>(layer.bytes(), 256); }

void add_saves(const Chunk& chunk, std::span<const StateSave> saves, StateRun& run) {
  int count = 0;
  for (const StateSave& save : saves) {
    if (save.slot != chunk.slot) continue;
    ensure(count < kMaxSavesPerChunk && save.position % kPageTokens == 0 &&
               chunk.positions.contains(save.position - 1),
           "a snapshot at position ", save.position, " does not fit its chunk");
    run.saves[count++] = save;
  }
}

}  // namespace

size_t bytes_per_state(std::span<const StateLayer> layers) {
  size_t bytes = 0;
  for (const StateLayer& layer : layers) bytes += aligned_bytes(layer);
  return bytes;
}

StateCache::StateCache(Device& device, std::vector<StateLayer> layers, int states, int slots)
    : device_(device),
      layers_(std::move(layers)),
      state_bytes_(bytes_per_state(layers_)),
      states_(states),
      memory_(device.allocate(state_bytes_ * states)),
      state_of_slot_(slots),
      slots_(device, slots),
      prefills_(device, slots),
      decodes_(device, slots) {
  auto* data = static_cast<std::byte*>(memory_.get());
  for (StateLayer& layer : layers_) {
    layer.data = data;
    layer.stride_bytes = state_bytes_;
    data += aligned_bytes(layer);
  }
}

void* StateCache::state_at(StateId state) const {
  ensure(state >= 0 && state < states_, "there is no state ", state);
  return static_cast<std::byte*>(memory_.get()) + state * state_bytes_;
}

void StateCache::admit(int slot, StateId state, StateId snapshot, int position) {
  ensure((snapshot == kNoState) == (position == 0) && position % kPageTokens == 0,
         "a sequence cannot start at position ", position, " from the snapshot ", snapshot);
  void* own = state_at(state);
  if (snapshot != kNoState && snapshot != state)
    device_.copy(own, state_at(snapshot), state_bytes_);
  state_of_slot_.at(slot) = state;
  const SlotState fresh{state, position};
  slots_.upload({&fresh, 1}, slot);
}

void StateCache::open_pass(const Batch& decoding, std::span<const Chunk> chunks,
                           std::span<const StateSave> saves) {
  ensure(static_cast<size_t>(decoding.span_count) <= decodes_.size(), "too many decoding spans");
  runs_ = {.prefills = prefills_.data(),
           .decode_count = decoding.span_count,
           .decodes = decodes_.data()};
  std::vector<StateRun> prefills;
  int row = decoding.rows;
  for (const Chunk& chunk : chunks) {
    const auto [begin, end] = chunk.positions;
    if (begin == end) continue;
    StateRun& run = prefills.emplace_back(StateRun{.state = state_of_slot_.at(chunk.slot),
                                                   .first_row = row,
                                                   .position = begin,
                                                   .rows = end - begin,
                                                   .folded = begin / kPageTokens * kPageTokens,
                                                   .fold_to = end / kPageTokens * kPageTokens,
                                                   .pages_before = runs_.prefill_pages});
    add_saves(chunk, saves, run);
    row += run.rows;
    runs_.prefill_pages += run.pages();
    runs_.most_pages = std::max(runs_.most_pages, run.pages());
  }
  runs_.prefill_count = static_cast<int>(prefills.size());
  if (!prefills.empty()) prefills_.upload(prefills);
  for_each(device_, runs_.prefill_count,
           OpenPrefillRuns{prefills_.data(), decoding.slot, slots_.data()});
  for_each(device_, decoding.span_count, OpenDecodeRuns{decoding, slots_.data(), decodes_.data()});
}

}  // namespace outrider
