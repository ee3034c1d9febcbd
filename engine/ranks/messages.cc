#include "engine/ranks/messages.h"

namespace outrider {

// Each of these binds all the fields by position, so that adding a field without sending it does
// not compile.

template <class Wire>
void transfer(Wire& wire, SpeculationOptions& value) {
  auto& [method, model_folder, max_drafts, rule, draft_method, detects, adaptive, lookup,
         mtp_normed, quantization] = value;
  wire(method, model_folder, max_drafts, rule, draft_method, detects, adaptive, lookup, mtp_normed,
       quantization);
}

template <class Wire>
void transfer(Wire& wire, EngineConfig& value) {
  auto& [folder, format, vocab_size, device, devices, dtype, ranks, threads, max_len, max_draft_len,
         block_rows, max_seqs, max_batched, max_queued, utilization, kv_tokens, eager, timeout,
         speculation, prefix_caching, nodes, quantization, states, sliding_tokens, replicates,
         kv_dtype] = value;
  wire(folder, format, vocab_size, device, devices, dtype, ranks, threads, max_len, max_draft_len,
       block_rows, max_seqs, max_batched, max_queued, utilization, kv_tokens, eager, timeout,
       speculation, prefix_caching, nodes, quantization, states, sliding_tokens, replicates,
       kv_dtype);
}

template <class Wire>
void transfer(Wire& wire, SamplingParams& value) {
  auto& [temperature, top_k, top_p, min_p, repetition, presence, frequency, seed, choice, bias,
         min_tokens, stop_ids, logprobs, allowed_ids, reported_ids] = value;
  wire(temperature, top_k, top_p, min_p, repetition, presence, frequency, seed, choice, bias,
       min_tokens, stop_ids, logprobs, allowed_ids, reported_ids);
}

template <class Wire>
void transfer(Wire& wire, Admission& value) {
  auto& [slot, tokens, prompt_length, max_length, sampling, prediction, grammar, state, snapshot,
         position] = value;
  wire(slot, tokens, prompt_length, max_length, sampling, prediction, grammar, state, snapshot,
       position);
}

template <class Wire>
void transfer(Wire& wire, PageGrant& value) {
  auto& [slot, first_index, pages, is_sliding] = value;
  wire(slot, first_index, pages, is_sliding);
}

template <class Wire>
void transfer(Wire& wire, StepPlan& value) {
  auto& [number, admissions, grants, prefills, drafter_prefills, decodes, stages, logprobs,
         verify_rows, chances, scored, saves] = value;
  wire(number, admissions, grants, prefills, drafter_prefills, decodes, stages, logprobs,
       verify_rows, chances, scored, saves);
}

template <class Wire>
void transfer(Wire& wire, DecodeResult& value) {
  auto& [drafts, accepted, tokens, logprobs, grades, masking] = value;
  wire(drafts, accepted, tokens, logprobs, grades, masking);
}

template <class Wire>
void transfer(Wire& wire, StepResult& value) {
  auto& [number, decodes, scores] = value;
  wire(number, decodes, scores);
}

template <class Wire>
void transfer(Wire& wire, Loaded& value) {
  auto& [device_name, sizes_possible] = value;
  wire(device_name, sizes_possible);
}

template <class Wire>
void transfer(Wire& wire, Ready& value) {
  auto& [verify, draft_one, draft_all, target_context, draft_context, state, window] = value.costs;
  wire(verify, draft_one, draft_all, target_context, draft_context, state, window);
}

template <class Wire>
void transfer(Wire& wire, Failure& value) {
  auto& [code, message] = value;
  wire(code, message);
}

template <class Wire>
void transfer(Wire& wire, GrammarPiece& value) {
  auto& [id, image, is_last] = value;
  wire(id, image, is_last);
}

template <class Wire>
void transfer(Wire& wire, GrammarLoaded& value) {
  auto& [id, failure] = value;
  wire(id, failure);
}

template <class Wire>
void transfer(Wire& wire, DropGrammars& value) {
  auto& [ids] = value;
  wire(ids);
}

std::string encode_to_rank(ToRank message) { return encode(std::move(message)); }
std::string encode_from_rank(FromRank message) { return encode(std::move(message)); }
ToRank decode_to_rank(std::string_view bytes) { return decode<ToRank>(bytes); }
FromRank decode_from_rank(std::string_view bytes) { return decode<FromRank>(bytes); }

}  // namespace outrider
