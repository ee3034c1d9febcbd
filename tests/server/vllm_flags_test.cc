#include "server/config/vllm_flags.h"

#include <gmock/gmock.h>

#include <random>
#include <set>
#include <sstream>

#include "server/commands/command_line.h"
#include "server/config/keys.h"
#include "server/config/launch_line.h"
#include "tests/support/errors.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class VllmLineTest : public testing::Test {
 protected:
  static Config launch(const std::string& line) {
    std::istringstream words(line);
    return make_config(read_launch_line(std::vector<std::string>(
        std::istream_iterator<std::string>(words), std::istream_iterator<std::string>())));
  }

  static std::string refusal(const std::string& line) {
    return error_of([&] { launch(line); });
  }

  std::string yaml(std::string_view text) const {
    return "--config " + folder_.write("vllm.YAML", text).string();
  }

  TempFolder folder_;
};

TEST_F(VllmLineTest, TakesAnEverydayLine) {
  const Config config = launch(
      "--trust-remote-code a/b --port 8001 -tp 2 --max_model_len=32K --dtype half "
      "--max-num-batched-tokens 2.5k --load-format dummy --disable-prefix-caching -O3 "
      "--served-model-name one --device-ids 1,0 -cc.cudagraph_mode=NONE --log-level WARNING");
  EXPECT_EQ(config.model, "a/b");
  EXPECT_EQ(config.served_model_name, "one");
  EXPECT_EQ(config.http_port, 8001);
  EXPECT_EQ(config.log_level, LogLevel::kWarning);
  const EngineOptions& engine = config.engine;
  EXPECT_EQ(engine.tensor_parallel_size, 2);
  EXPECT_EQ(engine.max_model_len, 32768);
  EXPECT_EQ(engine.max_num_batched_tokens, 2500);
  EXPECT_EQ(engine.dtype, DType::kFloat16);
  EXPECT_EQ(engine.load_format, LoadFormat::kRandom);
  EXPECT_FALSE(engine.enable_prefix_caching);
  EXPECT_THAT(engine.devices, ElementsAre(1, 0));
  EXPECT_THAT(config.notes, ElementsAre(HasSubstr("--compilation-config.cudagraph-mode has no"),
                                        HasSubstr("--optimization-level has no effect"),
                                        HasSubstr("--trust-remote-code has no effect")));
  EXPECT_EQ(launch("a/b --max-model-len -1").engine.max_model_len, std::nullopt);
}

TEST_F(VllmLineTest, TakesVllmsSpeculativeConfig) {
  const auto method = [](const std::string& flags) {
    return launch("a/b " + flags).engine.speculation.method;
  };
  EXPECT_EQ(method(R"(-sc {"method":"qwen3_next_mtp"})"), DraftMethod::kMtp);
  EXPECT_EQ(method(R"(--speculative_config {"model":"[ngram]","prompt_lookup_max":4})"),
            DraftMethod::kNgram);
  EXPECT_EQ(method("--spec-method eagle3 --spec-model a/c --spec-tokens 3"), DraftMethod::kEagle3);
  EXPECT_EQ(method("-sc.model a/c -sc.draft_tensor_parallel_size 1"), DraftMethod::kDraftModel);
  EXPECT_THAT(refusal(R"(a/b -sc {"method":"mtp","rejection_sample_method":"synthetic"})"),
              HasSubstr("rejection-sample-method is not supported"));
}

TEST_F(VllmLineTest, JudgesEachKeyOfAnObjectByItself) {
  const Config config =
      launch(R"(a/b --structured-outputs-config {"backend":"xgrammar","reasoning_parser":"qwen3"} )"
             R"(--reasoning-config {"reasoning_start_str":"<think>"})");
  EXPECT_EQ(config.reasoning_parser, "qwen3");
  EXPECT_THAT(config.notes, ElementsAre(HasSubstr("XGrammar")));
  for (const char* flag : {"--structured-outputs-config.disable_any_whitespace true",
                           "--structured-outputs-config.other 1",
                           "--reasoning-config.reasoning_end_str Enough.</think>"}) {
    EXPECT_THAT(refusal(concat("a/b ", flag)), HasSubstr("is not supported")) << flag;
  }
}

TEST_F(VllmLineTest, RefusesAllThatIsUnsupportedAtOnce) {
  EXPECT_THAT(refusal("a/b -pp 2 --lora-modules x=y z=hunter2 --kv-transfer-config.kv_role both"),
              AllOf(HasSubstr("--pipeline-parallel-size is not supported with this value: split"),
                    HasSubstr("--lora-modules is not supported: merge"),
                    HasSubstr("--kv-transfer-config"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(refusal("a/b --tokenizer a/c"), HasSubstr("--tokenizer is not supported"));
  EXPECT_THAT(refusal("a/b --served-model-name x y"), HasSubstr("takes one name"));
  EXPECT_THAT(launch("a/b -pp 2 -pp 1 --no-enable-lora --runner generate --tokenizer a/b").notes,
              testing::IsEmpty());
}

TEST_F(VllmLineTest, EachFlagDoesWhatTheTableSays) {
  Config defaults;
  std::set<std::string> keys = {std::string(kSpeculativeConfig)};
  for (const Key& key : keys_of(defaults)) keys.insert(key.name);
  std::set<std::string> seen;
  for (const VllmFlag& flag : vllm_flags()) {
    SCOPED_TRACE(flag.name);
    EXPECT_TRUE(seen.insert(flag.name).second);
    if (keys.contains(flag.key)) continue;
    const std::string line =
        concat("a/b ", flag_of(flag.name), holds_further_keys(flag.name) ? ".x" : "",
               flag.arity == Arity::kSwitch ? "" : " 7");
    ASSERT_NE(flag.support, Support::kHonoured);
    if (flag.support == Support::kWithoutEffect) {
      EXPECT_THAT(launch(line).notes, ElementsAre(HasSubstr(flag.advice)));
    } else {
      EXPECT_THAT(refusal(line), HasSubstr(flag.advice));
    }
  }
}

TEST_F(VllmLineTest, ObjectsAreMergedFromEveryForm) {
  const std::string file = yaml("hf-overrides:\n  a: {b: 1, c: '2'}\n  d: [no, 1.5]\n");
  const Config config =
      launch(concat("a/b --hf-overrides.a.e-f text ", file, R"( --hf-overrides {"a":{"b":3}})"));
  EXPECT_EQ(config.overrides.config, R"({"a":{"b":3,"c":"2","e-f":"text"},"d":[false,1.5]})");
  const auto json = folder_.write("a.json", R"({"hf_overrides": {"a": [{}], "b": {}}, "port": 1})");
  EXPECT_EQ(launch("a/b --config " + json.string()).overrides.config, R"({"a":[{}],"b":{}})");
  EXPECT_THAT(refusal("a/b --hf-overrides 1"), HasSubstr("must be a JSON object"));
}

TEST_F(VllmLineTest, ReadsVllmsConfigFile) {
  const std::string file = yaml(
      "\xEF\xBB\xBF# note\r\nmodel: a/b\r\nport: 81\r\ntensor-parallel-size: 4\r\n"
      "api-key: [0123]\r\nenforce-eager: yes\r\nno-enable-prefix-caching: true\r\ndtype:\r\n"
      "uvicorn-log-level: info\r\nenable-lora: false\r\nlogging-config: {formatter: json}\r\n"
      "speculative-config:\r\n  model: a/c\r\n  num_speculative_tokens: 3\r\n");
  const Config config = launch("c/d -tp 2 " + file);
  EXPECT_EQ(config.model, "c/d");
  EXPECT_EQ(config.http_port, 81);
  EXPECT_EQ(config.api_key, "0123");
  EXPECT_EQ(config.log_format, LogFormat::kJson);
  EXPECT_EQ(config.engine.tensor_parallel_size, 2);
  EXPECT_TRUE(config.engine.enforce_eager && !config.engine.enable_prefix_caching);
  EXPECT_EQ(config.engine.speculation.max_drafts, 3);
  EXPECT_THAT(config.notes, ElementsAre(HasSubstr("vllm.YAML:9: uvicorn-log-level has no effect")));
  EXPECT_EQ(launch(yaml("model: a/b\nspeculative_config: '{\"model\": \"a/c\"}'")).draft_model,
            "a/c");
}

TEST_F(VllmLineTest, MistakesInYamlNameTheLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"max-num-seq: 2", "the nearest is max_num_seqs"},
      {"model: c/d", "model is given twice"},
      {"port: eighty", "must be a whole number"},
      {"enable-lora: true", "enable-lora is not supported"},
      {"host: a: b", "illegal map value"},
      {"hf-overrides: &a {b: *a}", "too many values"},
      {"--- {port: 1}", "a second YAML document"},
      {"host: caf\xE9", "not UTF-8 text at byte 20"}};
  for (const auto& [line, expected] : cases) {
    EXPECT_THAT(refusal(yaml(concat("model: a/b\n", line, '\n'))),
                AllOf(HasSubstr("vllm.YAML:2: "), HasSubstr(expected)));
  }
  EXPECT_THAT(refusal(yaml("--port 80\n")), HasSubstr("must hold lines of the form"));
}

TEST_F(VllmLineTest, SuggestsOnlyWhatIsNear) {
  EXPECT_EQ(refusal("a/b --frobnicate"), "unknown flag --frobnicate");
  EXPECT_EQ(refusal("a/b -x"), "unknown flag -x");
  EXPECT_THAT(refusal("a/b --prot 1"), Not(HasSubstr("grpc")));
  EXPECT_THAT(refusal("a/b --trust-remote-cod"), HasSubstr("nearest is --trust-remote-code"));
  EXPECT_EQ(error_of([] { parse_command_line({"start"}); }), "unknown command \"start\"");
  EXPECT_EQ(parse_command_line({"help"}).text, parse_command_line({"--help"}).text);
  EXPECT_THAT(parse_command_line({"help", "bench"}).text, HasSubstr("--concurrency"));
  EXPECT_THAT(parse_command_line({"help", "vllm"}).text, HasSubstr("--port, as --http-port"));
}

TEST_F(VllmLineTest, AnyLineGivesAConfigOrAnErrorOfOurs) {
  const std::vector<std::string> pieces = {
      "a/b", "-", "--", "-O", "-sc",  "-cc", "--hf-overrides",  "--api-key", "--no-", "--hf-token",
      "=",   ".", "+",  "{}", "null", "-1",  "9e99k",           "\xFF",      "model", "--dtype",
      " ",   " ", " ",  " ",  " ",    " ",   R"({"a":{"b":1}})"};
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string line = "a/b ";
    for (size_t count = random() % 8; count > 0; --count) line += pieces[random() % pieces.size()];
    try {
      accepted += !launch(line).model.empty();
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::kInvalidArgument) << line;
    }
  }
  EXPECT_GT(accepted, 10);
}

}  // namespace
}  // namespace outrider
