#include <gmock/gmock.h>

#include "tests/engine/support/rig.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

class Lookups : public BackendTest {
 protected:
  Lookups() { options_.speculation = {.method = DraftMethod::kNgram, .max_drafts = 8}; }

  Reply run(const Request& request, const Traffic& traffic = {}) {
    return Rig(device(), *make_communicator(device()), options_).run({request}, traffic).replies[0];
  }

  // Sampled, so that the reply does not repeat itself.
  Request request_{make_prompt(0, 12), {.temperature = 3, .seed = 3}, 180};
  TinyModel target_;
  EngineOptions options_ = tiny_options(target_.save());
};

TEST_P(Lookups, FollowARightPredictionFromItsFirstToken) {
  const Reply unaided = run(request_);
  EXPECT_GT(unaided.steps, 170);
  request_.prediction = unaided.tokens;
  const Reply predicted = run(request_);
  EXPECT_EQ(predicted, unaided);
  EXPECT_EQ(predicted.steps, 180 / 9);
}

TEST_P(Lookups, RejoinThePredictionAfterEachKindOfEdit) {
  const Reply unaided = run(request_);
  std::vector<TokenId>& prediction = request_.prediction = unaided.tokens;
  prediction.erase(prediction.begin() + 140, prediction.begin() + 143);
  prediction.insert(prediction.begin() + 90, {5, 6, 7, 8, 9, 10});
  prediction[40] = (prediction[40] + 1) % 301;
  const Reply predicted = run(request_);
  EXPECT_EQ(predicted, unaided);
  // Each edit costs the rest of a block and one token to find the place again, and three tokens
  // are not in the prediction at all.
  EXPECT_LE(predicted.steps, 180 / 9 + 3 * 2 + 3);
}

TEST_P(Lookups, GoOnRoundARepeatInTheReply) {
  request_.sampling = {.temperature = 0, .logit_bias = {{299, 100}}};
  EXPECT_LE(run(request_).steps, 3 + 180 / 9);
}

TEST_P(Lookups, CopyFromThePrompt) {
  request_.sampling = {.temperature = 0, .logit_bias = {{299, 100}}};
  request_.prompt = {4, 5, 299, 299, 299, 299, 299, 299, 299, 299, 299, 9, 4, 5};
  request_.max_tokens = 9;
  EXPECT_EQ(run(request_).steps, 1);
}

// The draft model reads the looked-up drafts, so it is not thrown when the prediction ends.
TEST_P(Lookups, TakeOverFromADraftModelAndHandBack) {
  const Reply unaided = run(request_);
  request_.prediction.assign(unaided.tokens.begin(), unaided.tokens.begin() + 90);
  const TinyModel poor({.noise = 1});
  options_.speculation = {
      .method = DraftMethod::kDraftModel, .model_folder = poor.save(), .max_drafts = 8};
  EXPECT_THAT(error_of([&] { run(request_); }), testing::HasSubstr("prediction needs"));
  options_.speculation.lookup = true;
  request_.max_tokens = 90;
  EXPECT_EQ(run(request_).steps, 10);

  options_.speculation.model_folder = options_.model_folder;
  request_.max_tokens = 180;
  const Reply mixed = run(request_);
  EXPECT_EQ(mixed, unaided);
  EXPECT_EQ(mixed.steps, 20);
}

OUTRIDER_ON_BOTH_BACKENDS(Lookups);

}  // namespace
}  // namespace outrider
