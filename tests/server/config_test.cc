#include "server/config/config.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "core/address.h"
#include "core/files.h"
#include "server/commands/command_line.h"
#include "server/config/keys.h"
#include "tests/support/errors.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class ConfigTest : public testing::Test {
 protected:
  Config load(std::string_view file, std::vector<std::string> flags = {}) const {
    flags.insert(flags.begin(), "serve");
    flags.insert(flags.end(), {"--config", folder_.write("conf/outrider.json", file).string()});
    return make_config(parse_command_line(flags).settings);
  }

  std::string refusal(std::string_view file, const std::vector<std::string>& flags = {}) const {
    return error_of([&] { load(file, flags); });
  }

  // The member stands on line 2.
  std::string refusal_of_member(std::string_view member) const {
    return refusal(concat("{\"model\": \"a/b\",\n", member, "\n}"));
  }

  TempFolder folder_;
};

TEST_F(ConfigTest, EveryKeyReachesItsField) {
  const Config config = load(R"({
    "model": "a/b", "revision": "v1", "served_model_name": "name", "load_format": "random",
    "device": "cuda", "devices": [1, 0], "dtype": "float16", "tensor_parallel_size": 2,
    "cpu_threads": 3, "max_model_len": 100, "max_num_seqs": 5, "max_num_batched_tokens": 64,
    "max_num_queued_reqs": 7, "gpu_memory_utilization": 0.5, "kv_cache_tokens": 900,
    "enforce_eager": true, "enable_prefix_caching": false, "host": "::1", "grpc_port": 0,
    "shutdown_timeout": 1.5, "rank_timeout": 2.5,
    "speculative_config": {"model": "a/c", "revision": "v2", "num_speculative_tokens": 6,
                           "verification": "ratio", "draft_sample_method": "greedy",
                           "adaptive": false, "lookup": false, "mtp_after_final_norm": true}})");
  EXPECT_EQ(config.model, "a/b");
  EXPECT_EQ(config.revision, "v1");
  EXPECT_EQ(config.served_model_name, "name");
  EXPECT_EQ(config.draft_model, "a/c");
  EXPECT_EQ(config.draft_revision, "v2");
  EXPECT_EQ(address_of(config.host, config.grpc_port), "[::1]:0");
  EXPECT_EQ(config.shutdown_timeout_seconds, 1.5);
  const EngineOptions& engine = config.engine;
  EXPECT_EQ(engine.load_format, LoadFormat::kRandom);
  EXPECT_EQ(engine.device, DeviceKind::kCuda);
  EXPECT_THAT(engine.devices, ElementsAre(1, 0));
  EXPECT_EQ(engine.dtype, DType::kFloat16);
  EXPECT_EQ(engine.tensor_parallel_size, 2);
  EXPECT_EQ(engine.cpu_threads, 3);
  EXPECT_EQ(engine.max_model_len, 100);
  EXPECT_EQ(engine.max_num_seqs, 5);
  EXPECT_EQ(engine.max_num_batched_tokens, 64);
  EXPECT_EQ(engine.max_num_queued_reqs, 7);
  EXPECT_EQ(engine.gpu_memory_utilization, 0.5);
  EXPECT_EQ(engine.kv_cache_tokens, 900);
  EXPECT_TRUE(engine.enforce_eager);
  EXPECT_EQ(engine.rank_timeout_seconds, 2.5);
  EXPECT_EQ(engine.speculation.method, DraftMethod::kDraftModel);
  EXPECT_EQ(engine.speculation.max_drafts, 6);
  EXPECT_EQ(engine.speculation.rule, VerificationRule::kRatio);
  EXPECT_EQ(engine.speculation.draft_method, DraftSampleMethod::kGreedy);
  EXPECT_FALSE(engine.speculation.adaptive);
  EXPECT_FALSE(engine.speculation.lookup);
  EXPECT_TRUE(engine.speculation.mtp_after_final_norm);
}

TEST_F(ConfigTest, EveryDeploymentKeyReachesItsField) {
  const auto file = [&](const char* name) { return folder_.write(name, "").string(); };
  const std::vector files = {file("conf/chat.jinja"), file("conf/tls/cert.pem"), file("key.pem")};
  const Config config = load(R"({
    "model": "a/b", "chat_template": "chat.jinja", "http_port": 81, "api_key": "for-clients",
    "tls_cert": "./tls/cert.pem", "tls_key": "../key.pem", "enable_prefix_caching": false,
    "tensor_parallel_size": 3, "nnodes": 3, "node_rank": 2, "master_addr": "first",
    "master_port": 82, "cluster_key": "for-the-other-nodes"})");
  EXPECT_EQ((std::vector{config.chat_template, config.tls_cert, config.tls_key}), files);
  EXPECT_EQ(config.http_port, 81);
  EXPECT_EQ(config.api_key, "for-clients");
  EXPECT_FALSE(config.engine.enable_prefix_caching);
  const ClusterOptions& cluster = config.engine.cluster;
  EXPECT_EQ(cluster.nodes, 3);
  EXPECT_EQ(cluster.node_rank, 2);
  EXPECT_EQ(address_of(cluster.master_addr, cluster.master_port), "first:82");
  EXPECT_EQ(cluster.key, "for-the-other-nodes");

  const Config defaults = load(R"({"model": "a/b"})");
  EXPECT_TRUE(defaults.enable_http && defaults.engine.enable_prefix_caching);
  EXPECT_FALSE(load(R"({"model": "a/b", "enable_http": false})").enable_http);
}

TEST_F(ConfigTest, TheMethodIsDetectedUnlessItIsNamed) {
  const auto speculation = [&](const char* object) {
    return load(R"({"model": "a/b"})", {"--speculative-config", object}).engine.speculation;
  };
  const SpeculationOptions unnamed = speculation(R"({"model": "a/c"})");
  EXPECT_TRUE(unnamed.detects_method && unnamed.adaptive && unnamed.lookup);
  EXPECT_FALSE(unnamed.mtp_after_final_norm);
  const std::pair<const char*, DraftMethod> cases[] = {
      {R"({"method": "draft_model", "model": "a/c"})", DraftMethod::kDraftModel},
      {R"({"method": "dspark", "model": "a/c"})", DraftMethod::kDspark},
      {R"({"method": "mtp", "model": "a/c"})", DraftMethod::kMtp},
      {R"({"method": "mtp"})", DraftMethod::kMtp},
      {R"({"method": "ngram"})", DraftMethod::kNgram},
      {R"({"adaptive": false})", DraftMethod::kNone}};
  for (const auto& [object, method] : cases) {
    EXPECT_EQ(speculation(object).method, method) << object;
    EXPECT_FALSE(speculation(object).detects_method) << object;
  }
}

TEST_F(ConfigTest, FlagsOverrideTheFile) {
  const Config config =
      load(R"({"model": "a/b", "grpc_port": 1, "max_num_seqs": 2, "enforce_eager": true,
               "max_model_len": 9, "dtype": "float16"})",
           {"--grpc-port", "7", "--no-enforce-eager", "--devices=0,0", "--max-model-len", "auto",
            "--dtype", "bfloat16", "--dtype", "auto"});
  EXPECT_EQ(config.grpc_port, 7);
  EXPECT_EQ(config.engine.max_num_seqs, 2);
  EXPECT_FALSE(config.engine.enforce_eager);
  EXPECT_THAT(config.engine.devices, ElementsAre(0, 0));
  EXPECT_EQ(config.engine.max_model_len, std::nullopt);
  EXPECT_EQ(config.engine.dtype, std::nullopt);
  EXPECT_TRUE(load("{}", {"--enforce-eager", "--model", "a/b"}).engine.enforce_eager);
  EXPECT_FALSE(load("{}", {"--enforce-eager", "false", "--model", "a/b"}).engine.enforce_eager);
}

TEST_F(ConfigTest, SpeculativeConfigFlagMergesOverTheFile) {
  const char* file = R"({"model": "a/b", "speculative_config": {"model": "a/c"}})";
  const auto speculation = [&](const std::vector<std::string>& flags) {
    return load(file, flags).engine.speculation;
  };
  EXPECT_EQ(speculation({}).max_drafts, 0);
  const auto merged = speculation({"--speculative-config", R"({"num_speculative_tokens": 8})"});
  EXPECT_EQ(merged.method, DraftMethod::kDraftModel);
  EXPECT_EQ(merged.max_drafts, 8);
  EXPECT_EQ(speculation({"--speculative-config.num-speculative-tokens", "3"}).max_drafts, 3);
  for (const char* off : {R"({"method": "none"})", R"({"model": null})"}) {
    EXPECT_EQ(speculation({"--speculative-config", off}).method, DraftMethod::kNone);
  }
}

TEST_F(ConfigTest, ReadsFilesAsPeopleSaveThem) {
  const Config config = load(
      "\xEF\xBB\xBF// note, ]\r\n{\r\n\"model\": \"a/b\", /* , } */ \"grpc_port\": \"81\",\r\n"
      "\"served_model_name\": \"x \\\" ,} // y\", \"max_model_len\": 4096.0,\r\n"
      "\"devices\": [\"0\", 1,], \"enforce_eager\": \"true\", \"dtype\": null, // end\r\n}\r\n");
  EXPECT_EQ(config.grpc_port, 81);
  EXPECT_EQ(config.served_model_name, "x \" ,} // y");
  EXPECT_EQ(config.engine.max_model_len, 4096);
  EXPECT_THAT(config.engine.devices, ElementsAre(0, 1));
  EXPECT_TRUE(config.engine.enforce_eager);
}

TEST_F(ConfigTest, ReadsAndCountsEachSystemsLineEnds) {
  for (const char* end : {"\n", "\r\n", "\r"}) {
    const std::string start = concat("{ // a", end, R"("model": "a/b", /*)", end, "*/ ");
    EXPECT_EQ(load(concat(start, R"("device": " cpu ", // b)", end, '}')).engine.device,
              DeviceKind::kCpu);
    EXPECT_THAT(refusal(start + R"("device": 1})"), HasSubstr("outrider.json:3: device must be"));
  }
}

TEST_F(ConfigTest, FoldersAreRelativeToTheFileOrHome) {
  const auto target = canonical(folder_.write("conf/models/t/config.json", "{}").parent_path());
  const Config config = load(R"({"model": "models/t"})");
  EXPECT_EQ(config.model, target);
  EXPECT_EQ(config.served_model_name, "models/t");
  EXPECT_THAT(refusal("{\n\"model\": \"./gone\"}"),
              AllOf(HasSubstr("outrider.json:2: model"), HasSubstr("conf/gone is not a folder")));

  const char* old_home = std::getenv("HOME");
  const std::string home = old_home != nullptr ? old_home : "";
  setenv("HOME", folder_.path().c_str(), 1);
  EXPECT_EQ(load(R"({"model": "~/conf/models/t"})").model, target);
  setenv("HOME", home.c_str(), 1);
}

TEST_F(ConfigTest, MistakesNameTheKeyAndLine) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("tensor_paralel_size": 2)", "the nearest is tensor_parallel_size"},
      {R"("num_speculative_tokens": 2)",
       "the nearest is speculative_config.num_speculative_tokens"},
      {R"("speculative_config": {"modle": "x"})", "the nearest is speculative_config.model"},
      {R"("model": "c/d")", "model is given twice"},
      {R"("speculative_config": {"model": "x", "model": "x"})", "config.model is given twice"},
      {R"("grpc_port": 65536)", "grpc_port must be a whole number from 0 to 65535, not 65536"},
      {R"("max_num_seqs": 2.5)", "max_num_seqs must be a whole number"},
      {R"("max_model_len": "4.000")", "max_model_len must be a whole number"},
      {R"("max_num_seqs": [2])", "max_num_seqs must be a whole number"},
      {R"("gpu_memory_utilization": 90)", "gpu_memory_utilization must be a number from"},
      {R"("rank_timeout": "nan")", "rank_timeout must be a number from"},
      {R"("enforce_eager": 1)", "enforce_eager must be true or false, not 1"},
      {R"("host": 5)", "host must be a string"},
      {R"("device": "gpu")", "device must be one of auto|cuda|cpu, not \"gpu\""},
      {R"("devices": [0, -1])", "devices must be a list"},
      {R"("speculative_config": "x")", "speculative_config must be an object"},
      {R"("speculative_config": {"model": "x", "num_speculative_tokens": 17})", "from 1 to 16"},
      {R"("speculative_config": {"num_speculative_tokens": 2})", "set speculative_config.model"},
      {R"("speculative_config": {"method": "draft_model"})", "set speculative_config.model"},
      {R"("speculative_config": {"method": "eagle3"})", "set speculative_config.model"},
      {R"("speculative_config": {"lookup": true})", "lookup needs a drafter"},
      {R"("speculative_config": {"method": "ngram", "model": "x"})", "model has no use"},
      {R"("speculative_config": {"method": "ngram", "lookup": false})", "lookup cannot be off"},
      {R"("speculative_config": {"method": "mtp", "revision": "v2"})", "revision needs"},
      {R"("http_port": -1)", "http_port must be a whole number from 0 to 65535"},
      {R"("enable_http": false, "http_port": 80)", "http_port has no use with enable_http off"},
      {R"("chat_template": "gone.jinja")", "conf/gone.jinja is not a file"},
      {R"("chat_template": "{{ messages }}")", "chat_template must be the path of a file"},
      {R"("nnodes": 0)", "nnodes must be a whole number from 1"},
      {R"("master_port": 0)", "master_port must be a whole number from 1"},
      {R"("rank_timeout": NaN)", "the last key was rank_timeout"},
      {R"("host": localhost)", "the last key was host"},
      {R"("devices": [[[[[[[[[[0]]]]]]]]]])", "nested too deeply"},
  };
  for (const auto& [member, expected] : cases) {
    EXPECT_THAT(refusal_of_member(member),
                AllOf(HasSubstr("outrider.json:2"), HasSubstr(expected)));
  }
  EXPECT_THAT(refusal("{} /* open"), HasSubstr("outrider.json:1: parse error"));
  EXPECT_THAT(refusal("{}", {"--model", "a/b", "--tls-key", folder_.write("key.pem", "")}),
              HasSubstr("tls_cert and tls_key go together"));
  EXPECT_THAT(refusal("[1]"), HasSubstr("must hold a JSON object"));
  EXPECT_THAT(refusal("{}"), HasSubstr("model is not set"));
  EXPECT_THAT(refusal({"\xFF\xFE{\0}\0", 6}), HasSubstr("save it as UTF-8"));
}

TEST_F(ConfigTest, MistakesNameTheFlag) {
  EXPECT_THAT(refusal("{}", {"--max-num-seq", "2"}), HasSubstr("the nearest is --max-num-seqs"));
  EXPECT_THAT(refusal("{}", {"--grpc-port", "x"}), HasSubstr("--grpc-port: grpc_port must be"));
  EXPECT_THAT(refusal("{}", {"--speculative-config", "{"}), HasSubstr("--speculative-config: "));
  EXPECT_THAT(refusal("{}", {"a/b", "c"}), HasSubstr("unexpected argument \"c\""));
  EXPECT_THAT(error_of([] { parse_command_line({"server"}); }), HasSubstr("the nearest is serve"));
}

TEST_F(ConfigTest, SecretsAreNeverShown) {
  const Config config =
      load(R"({"model": "a/b", "api_key": "hunter2", "cluster_key": "hunter2-of-the-cluster"})");
  EXPECT_THAT(describe(config, {}), testing::Each(Not(HasSubstr("hunter2"))));
  EXPECT_THAT(refusal("{}", {"--apikey=hunter2"}),
              AllOf(HasSubstr("--api-key"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(refusal("{}", {"--api-key", "first", "hunter2"}),
              AllOf(HasSubstr("a key is one word"), Not(HasSubstr("hunter2"))));
}

TEST_F(ConfigTest, AMistakeNearASecretDoesNotShowIt) {
  for (const char* key : {"api_key", "cluster_key"}) {
    for (const char* value :
         {R"("90210 b")", R"("90210)", R"("90210" x)", R"("90210\q")", R"("90210" "host": "h")",
          R"(["90210"])", "90210", "90210x", "90210e999"}) {
      EXPECT_THAT(refusal_of_member(concat('"', key, "\": ", value)),
                  AllOf(HasSubstr("outrider.json:"), HasSubstr(key), Not(HasSubstr("90210"))))
          << value;
    }
  }
  for (const char* pem : {R"("-----BEGIN PRIVATE KEY----- 90210")", R"("LS0tLS1CRUdJTiBQ90210")",
                          R"(["-----BEGIN PRIVATE KEY-----", "90210"])", R"("90210\n")"}) {
    EXPECT_THAT(refusal_of_member(concat(R"("tls_key": )", pem)),
                AllOf(HasSubstr("tls_key must be the path"), Not(HasSubstr("90210"))));
  }
}

TEST_F(ConfigTest, DescriptionHoldsWhatTheEngineSettled) {
  const EngineConfig resolved{.dtype = DType::kBFloat16, .max_model_len = 77};
  EXPECT_THAT(
      describe(load(R"({"model": "a/b"})"), resolved),
      testing::IsSupersetOf({"model=a/b", "device=cpu", "dtype=bfloat16", "max_model_len=77",
                             "grpc_port=50051", "speculative_config.method=none"}));
}

TEST_F(ConfigTest, HelpAndManualListEveryKey) {
  const std::string help = parse_command_line({"serve", "--help"}).text;
  const std::string manual = read_text_file(OUTRIDER_SOURCE_DIR "/docs/configuration.md");
  Config config;
  for (const Key& key : keys_of(config)) {
    EXPECT_THAT(help, HasSubstr(flag_of(key.name)));
    EXPECT_THAT(manual, HasSubstr(concat('`', key.name, '`')));
  }
}

TEST_F(ConfigTest, ExamplesLoad) {
  const std::pair<const char*, const char*> examples[] = {{"quickstart", "draft_model"},
                                                          {"multi-gpu", "draft_model"},
                                                          {"mtp", "mtp"},
                                                          {"eagle3", "eagle3"},
                                                          {"dflash", "dflash"},
                                                          {"dspark", "dspark"},
                                                          {"ngram", "ngram"}};
  for (const auto& [name, method] : examples) {
    const auto settings =
        read_settings_file(concat(OUTRIDER_SOURCE_DIR "/configs/", name, ".json"));
    EXPECT_EQ(name_of(make_config(settings).engine.speculation.method), method);
  }
}

}  // namespace
}  // namespace outrider
