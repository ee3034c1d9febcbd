#include <gmock/gmock.h>

#include <cmath>

#include "core/cpu/device.h"
#include "sampling/sampler.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

TEST(Params, ABadValueIsRefusedByName) {
  const std::vector<std::pair<const char*, SamplingParams>> bad = {
      {"temperature", {.temperature = -1}},
      {"temperature", {.temperature = NAN}},
      {"temperature", {.temperature = INFINITY}},
      {"top_k", {.top_k = -2}},
      {"top_p", {.top_p = 0}},
      {"top_p", {.top_p = 1.01F}},
      {"min_p", {.min_p = NAN}},
      {"repetition_penalty", {.repetition_penalty = 0}},
      {"presence_penalty", {.presence_penalty = 2.5F}},
      {"frequency_penalty", {.frequency_penalty = -3}},
      {"logit_bias", {.logit_bias = {{100, 1}}}},
      {"logit_bias", {.logit_bias = {{1, NAN}}}},
      {"twice", {.logit_bias = {{1, 1}, {1, 2}}}},
      {"at most 1024", {.logit_bias = std::vector<LogitBias>(kMaxLogitBiases + 1)}},
      {"min_tokens", {.min_tokens = -1}},
      {"stop_token_ids", {.stop_token_ids = {-1}}},
      {"logprobs", {.logprobs = kMaxTopLogprobs + 1}},
  };
  for (const auto& entry : bad) {
    EXPECT_THAT(error_of([&] { validate(entry.second, 100); }), testing::HasSubstr(entry.first));
  }
  EXPECT_NO_THROW(validate({.temperature = 0, .top_k = -1, .min_p = 1, .logprobs = 20}, 100));
}

TEST(Params, ASamplerRefusesWhatDoesNotFitIt) {
  using testing::HasSubstr;
  CpuDevice device(1);
  const auto communicator = make_communicator(device);
  const auto make = [&](const SamplerOptions& options) {
    return make_sampler(device, *communicator, options);
  };
  EXPECT_THAT(error_of([&] { make({}); }), HasSubstr("vocab_size"));
  EXPECT_THAT(error_of([&] { make({9, {0, 8}}); }), HasSubstr("shard"));
  EXPECT_THAT(error_of([&] { make({9, {0, 9}, 1, 1, 17}); }), HasSubstr("max_drafts"));
  const auto sampler = make({9, {0, 9}});
  EXPECT_THAT(error_of([&] { sampler->admit(1, {}, {}, 0); }), HasSubstr("max_slots"));
  EXPECT_THAT(error_of([&] { sampler->admit(0, {}, {}, 1); }), HasSubstr("prompt_length"));
  EXPECT_THAT(error_of([&] { sampler->verify({.rows = {nullptr, 9, 2}}); }), HasSubstr("2 rows"));
  EXPECT_THAT(error_of([&] { sampler->verify({.rows = {nullptr, 8, 1}}); }), HasSubstr("stride"));
}

}  // namespace
}  // namespace outrider
