#include "engine/grammar/compiler.h"

#include <gmock/gmock.h>

#include <future>

#include "tests/engine/support/tiny_grammars.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::HasSubstr;

GrammarCompiler tiny_compiler(const GrammarLimits& limits = {}) {
  return {*tiny_vocabulary(), test_rank_command(), limits};
}

// It takes minutes and gigabytes.
GrammarSpec huge_spec() {
  GrammarSpec spec{GrammarKind::kRegex};
  for (int i = 0; i < 20000; ++i) spec.text += concat("(a|b", i, "){1,100}");
  return spec;
}

TEST(GrammarCompiler, CompilesEachSpecOnce) {
  GrammarCompiler compiler = tiny_compiler();
  EXPECT_EQ(compiler.find(person_spec()), nullptr);
  const auto compile = [&] { return compiler.compile(person_spec()); };
  auto other = std::async(std::launch::async, compile);
  const std::shared_ptr<const Grammar> grammar = compile();
  EXPECT_EQ(other.get(), grammar);
  EXPECT_EQ(compiler.find(person_spec()), grammar);
  EXPECT_NE(compiler.compile(person_spec(true))->id, grammar->id);
}

TEST(GrammarCompiler, ForgetsTheGrammarThatWasUnusedTheLongest) {
  const auto regex = [](const char* text) { return GrammarSpec{GrammarKind::kRegex, text}; };
  const size_t entry_bytes = 4096 + tiny_grammar(regex("a"))->image.serialized.size();
  GrammarCompiler compiler = tiny_compiler({.cache_bytes = entry_bytes * 5 / 2});
  for (const char* text : {"a", "b", "a", "c"}) compiler.compile(regex(text));
  EXPECT_NE(compiler.find(regex("a")), nullptr);
  EXPECT_EQ(compiler.find(regex("b")), nullptr);
  EXPECT_NE(compiler.find(regex("c")), nullptr);
}

TEST(GrammarCompiler, GrammarsInUseAreBoundedAndNeverCompiledTwice) {
  const auto regex = [](const char* text) { return GrammarSpec{GrammarKind::kRegex, text}; };
  const size_t entry_bytes = 4096 + tiny_grammar(regex("a"))->image.serialized.size();
  GrammarCompiler compiler = tiny_compiler({.cache_bytes = entry_bytes * 5 / 4});
  std::vector<std::shared_ptr<const Grammar>> held;
  for (const char* text : {"a", "b", "c"}) held.push_back(compiler.compile(regex(text)));
  try {
    // Had compiling begun, it would have been cancelled.
    compiler.compile(huge_spec(), [] { return true; });
    ADD_FAILURE() << "a grammar past the limit was compiled";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kResourceExhausted);
    EXPECT_THAT(error.what(), HasSubstr("the grammars of open requests have reached their limit"));
  }
  EXPECT_THAT(error_of([&] { compiler.compile(regex("d")); }), HasSubstr("their limit"));
  EXPECT_EQ(compiler.compile(regex("a")), held.front());

  held.pop_back();
  EXPECT_NE(compiler.compile(regex("d")), nullptr);
  EXPECT_EQ(compiler.find(regex("b")), held.back());
  EXPECT_EQ(compiler.find(regex("c")), nullptr);
}

TEST(GrammarCompiler, RefusesAtEachLimitAndRemembersThat) {
  const auto refusal = [](const GrammarLimits& limits, const GrammarSpec& spec) {
    GrammarCompiler compiler = tiny_compiler(limits);
    std::string message = error_of([&] { compiler.compile(spec); });
    // A second compilation would ask whether it is cancelled.
    EXPECT_EQ(error_of([&] { compiler.compile(spec, [] { return true; }); }), message);
    EXPECT_EQ(compiler.find(spec), nullptr);
    return message;
  };
  EXPECT_THAT(refusal({.cpu_seconds = 0.2}, huge_spec()), HasSubstr("more than 0.2 s to compile"));
  EXPECT_THAT(refusal({.memory_bytes = 32 << 20}, huge_spec()), HasSubstr("more than 32 MiB"));
  EXPECT_THAT(refusal({.image_bytes = 100}, person_spec()), HasSubstr("is larger than"));
  EXPECT_THAT(refusal({.trial_mask_seconds = -1}, person_spec()), HasSubstr("too slow"));
  EXPECT_THAT(refusal({}, {GrammarKind::kEbnf, "root ::= " + std::string(100000, 'x')}),
              testing::AllOf(HasSubstr("cannot be compiled"), testing::SizeIs(testing::Lt(1000))));
}

TEST(GrammarCompiler, ASlowGrammarHoldsUpNoOtherAndCanBeCancelled) {
  GrammarCompiler compiler = tiny_compiler({.cpu_seconds = 60, .memory_bytes = size_t{8} << 30});
  std::promise<void> started;
  std::once_flag once;
  std::atomic<bool> cancelled = false;
  auto slow = std::async(std::launch::async, [&] {
    return error_of([&] {
      compiler.compile(huge_spec(), [&] {
        std::call_once(once, [&] { started.set_value(); });
        return cancelled.load();
      });
    });
  });
  started.get_future().wait();
  EXPECT_NE(compiler.compile(person_spec()), nullptr);
  cancelled = true;
  EXPECT_THAT(slow.get(), HasSubstr("cancelled"));
}

TEST(GrammarCompiler, ANestingThatOverflowsTheStackIsOnlyRefused) {
#ifdef OUTRIDER_WITH_SANITIZER
  GTEST_SKIP() << "a sanitizer would report the compiling process's crash";
#endif
  GrammarCompiler compiler = tiny_compiler();
  const std::string tag = std::string(1 << 20, '[') + std::string(1 << 20, ']');
  EXPECT_THAT(error_of([&] {
                compiler.compile({GrammarKind::kStructuralTag, tag});
              }),
              HasSubstr("the grammar cannot be compiled"));
  EXPECT_NE(compiler.compile(person_spec()), nullptr);
}

}  // namespace
}  // namespace outrider
