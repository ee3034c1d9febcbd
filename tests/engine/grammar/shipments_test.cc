#include <gmock/gmock.h>

#include <future>

#include "engine/engine.h"
#include "engine/grammar/compile.h"
#include "engine/ranks/grammar_shipments.h"
#include "engine/resolve.h"
#include "tests/engine/support/rig.h"
#include "tests/engine/support/tiny_grammars.h"
#include "tests/engine/support/tiny_model.h"

namespace outrider {
namespace {

std::vector<ToRank> all_messages(GrammarShipments& shipments) {
  std::vector<ToRank> messages;
  while (std::optional<ToRank> message = shipments.next_message()) {
    messages.push_back(decode_to_rank(encode_to_rank(std::move(*message))));
  }
  return messages;
}

TEST(GrammarShipments, AGrammarGoesOnceInPiecesAndIsDroppedWhenUnused) {
  GrammarShipments shipments;
  auto large = make_grammar({std::string(5 << 19, 'x'), {7}}, tiny_vocabulary());
  const auto small = make_grammar({"y"}, large->vocabulary);
  const GrammarId large_id = large->id;
  shipments.order(large, 1);
  shipments.order(large, 2);
  std::vector<ToRank> messages = all_messages(shipments);
  ASSERT_EQ(messages.size(), 4);
  EXPECT_EQ(expect<Vocabulary>(messages[0]).bytes, large->vocabulary->bytes);
  EXPECT_FALSE(expect<GrammarPiece>(messages[2]).is_last);
  EXPECT_TRUE(expect<GrammarPiece>(messages[3]).is_last);
  EXPECT_FALSE(shipments.has_arrived(*large));
  EXPECT_THAT(shipments.confirm({large_id}), testing::ElementsAre(1, 2));
  EXPECT_TRUE(shipments.has_arrived(*large));

  large.reset();
  shipments.order(small, 3);
  messages = all_messages(shipments);
  ASSERT_EQ(messages.size(), 2);
  EXPECT_THAT(expect<DropGrammars>(messages[0]).ids, testing::ElementsAre(large_id));
  EXPECT_EQ(expect<GrammarPiece>(messages[1]).image.serialized, "y");
}

// Gathers a whole reply into one output.
std::future<Output> submit_whole(Engine& engine, Request request) {
  auto done = std::make_shared<std::promise<Output>>();
  engine.submit(std::move(request), [done, tokens = std::vector<TokenId>()](Output output) mutable {
    tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
    output.tokens = tokens;
    if (output.finish || output.error) done->set_value(std::move(output));
  });
  return done->get_future();
}

TEST(GrammarShipments, ReachTwoRealRanksAndABrokenOneEndsOnlyItsRequest) {
  const TinyModel model({.layers = 1});
  EngineOptions options = tiny_options(model.save(), model.save());
  options.device = DeviceKind::kCpu;
  options.tensor_parallel_size = 2;
  const auto engine = start_engine(resolve(options, GpuPolicy::kMustExist).config,
                                   {.rank_command = test_rank_command()});
  const auto request_with = [](std::shared_ptr<const Grammar> grammar) {
    return Request{.prompt = {1, 2, 3},
                   .sampling = {.stop_token_ids = {kTinyStop}},
                   .grammar = std::move(grammar)};
  };
  GrammarImage padded = compile_image(person_spec(), *tiny_vocabulary());
  padded.serialized.insert(1, 3 << 20, ' ');
  const auto person = make_grammar(padded, tiny_vocabulary());
  auto broken = submit_whole(*engine, request_with(make_grammar({"{}"}, person->vocabulary)));
  engine->cancel(engine->submit(request_with(person), [](const Output&) {}));
  const Output first = submit_whole(*engine, request_with(person)).get();
  EXPECT_TRUE(is_person(tiny_text(first.tokens))) << tiny_text(first.tokens);
  EXPECT_EQ(submit_whole(*engine, request_with(person)).get().tokens, first.tokens);
  EXPECT_THAT(broken.get().error.value_or(Error(ErrorCode::kInternal, "")).what(),
              testing::HasSubstr("cannot load the grammar"));

  for (const std::string word : {"one", "two", "three"}) {
    const auto grammar = tiny_grammar({GrammarKind::kRegex, word});
    EXPECT_EQ(tiny_text(submit_whole(*engine, request_with(grammar)).get().tokens), word);
  }
  EXPECT_EQ(engine->load().waiting, 0);
}

}  // namespace
}  // namespace outrider
