#include "engine/step/grammar_masks.h"

#include <algorithm>
#include <numeric>

#include "core/cpu/host_limits.h"
#include "core/for_each.h"

namespace outrider {
namespace {

// Every rank fills every mask. A CPU rank's own threads rest meanwhile.
int mask_threads(const EngineConfig& config) {
  if (config.device == DeviceKind::kCpu) return config.cpu_threads;
  return std::clamp(available_cores() / config.ranks_per_node() - 1, 1, kMaxMaskThreads);
}

int max_decoding_rows(const EngineConfig& config) {
  return config.max_num_seqs * (config.speculation.max_drafts + 1);
}

}  // namespace

GrammarMasks::Upload::Upload(void* memory, int rows)
    : mask_of_row(static_cast<int32_t*>(memory)),
      forced(reinterpret_cast<ForcedText*>(mask_of_row + rows)),
      masks(reinterpret_cast<uint32_t*>(forced + rows)) {}

size_t GrammarMasks::Upload::bytes(int rows, int masks, Range words) {
  return (sizeof(int32_t) + sizeof(ForcedText)) * rows + sizeof(uint32_t) * masks * words.size();
}

GrammarMasks::GrammarMasks(Device& device, const EngineConfig& config, Range vocab_shard)
    : device_(device),
      words_(mask_words_of(vocab_shard)),
      forced_tokens_(config.speculation.max_drafts + 1),
      vocab_size_(config.vocab_size),
      threads_(mask_threads(config)),
      constraints_(config.max_num_seqs),
      forced_of_slots_(device, config.max_num_seqs),
      texts_(device, config.max_num_seqs),
      texts_on_host_(device.allocate_pinned(texts_.size() * sizeof(TextToMask))),
      texts_shown_(device.make_event()),
      upload_(device, Upload::bytes(max_decoding_rows(config), max_decoding_rows(config), words_)),
      upload_on_host_(device.allocate_pinned(upload_.size())) {}

size_t GrammarMasks::device_bytes(const EngineConfig& config, Range vocab_shard) {
  const int rows = max_decoding_rows(config);
  return (sizeof(ForcedText) + sizeof(TextToMask)) * config.max_num_seqs +
         Upload::bytes(rows, rows, mask_words_of(vocab_shard));
}

void GrammarMasks::admit(const Admission& admission) {
  std::unique_ptr<Constraint>& constraint = constraints_.at(admission.slot);
  constraint.reset();
  if (admission.grammar == kNoGrammar) return;
  constraint = std::make_unique<Constraint>(grammars_.at(admission.grammar), admission,
                                            forced_tokens_, vocab_size_);
  const ForcedText none{};
  forced_of_slots_.upload({&none, 1}, admission.slot);
}

void GrammarMasks::draft_forced_text(const DraftStep& step) {
  for_each(device_, step.sequences, DraftForcedText{step, forced_of_slots_.data()});
}

void GrammarMasks::show_texts(const DraftStep& step, const int32_t* verified,
                              const int32_t* first_row) {
  for_each(device_, step.sequences, ShowText{step, verified, first_row, texts_.data()});
  device_.copy(texts_on_host_.get(), texts_.data(), step.sequences * sizeof(TextToMask));
}

void GrammarMasks::keep_forced_text(const DraftStep& step, int rows, const int32_t* verified,
                                    const int32_t* first_row, const Verdict* verdicts) {
  if (forced_tokens_ == 1) return;
  for_each(device_, step.sequences,
           KeepForcedText{step, verified, first_row, verdicts, Upload(upload_.data(), rows).forced,
                          forced_of_slots_.data()});
}

void GrammarMasks::fill(std::span<const Decode> decodes, int rows) {
  if (!pool_) pool_.emplace(threads_);
  texts_shown_->wait();
  const auto* texts = static_cast<const TextToMask*>(texts_on_host_.get());
  const Upload host(upload_on_host_.get(), rows);
  std::fill_n(host.mask_of_row, rows, TokenMasks::kUnmasked);
  std::fill_n(host.forced, rows, ForcedText{});
  reports_.assign(decodes.size(), {});

  std::vector<std::pair<size_t, int>> jobs;  // a sequence, and its first mask
  int masks = 0;
  for (size_t sequence = 0; sequence < decodes.size(); ++sequence) {
    if (texts[sequence].drafts < 0) continue;
    jobs.emplace_back(sequence, masks);
    masks += texts[sequence].drafts + 1;
  }
  pool_->parallel_for(static_cast<int>(jobs.size()), [&](int job) {
    const auto [sequence, first_mask] = jobs[job];
    const TextToMask& text = texts[sequence];
    reports_[sequence] = constraints_[decodes[sequence].slot]->mask(
        text, {host.masks + static_cast<size_t>(first_mask) * words_.size(), words_,
               host.forced + text.first_row});
    ++sequences_masked_;
    int32_t* first = host.mask_of_row + text.first_row;
    std::iota(first, first + reports_[sequence].rows, first_mask);
  });
  device_.copy(upload_.data(), upload_on_host_.get(), Upload::bytes(rows, masks, words_));
}

TokenMasks GrammarMasks::masks(int rows) const {
  const Upload uploaded(upload_.data(), rows);
  return {uploaded.masks, uploaded.mask_of_row};
}

}  // namespace outrider
