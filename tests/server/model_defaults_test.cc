#include "server/request/model_defaults.h"

#include <gmock/gmock.h>

#include "server/request/prepare.h"
#include "tests/server/byte_model.h"
#include "tests/support/errors.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class ModelDefaultsTest : public testing::Test {
 protected:
  ModelDefaults read(std::string_view generation_config) const {
    folder_.write("generation_config.json", generation_config);
    return read_model_defaults(folder_.path(), model_.tokenizer.get(), kByteModelVocabSize);
  }

  TempFolder folder_;
  ServedModel model_ = byte_model();
};

TEST_F(ModelDefaultsTest, RequestThenGenerationConfigThenNeutral) {
  model_.defaults = read(R"({"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75,
                             "min_p": null, "repetition_penalty": 1.25})");
  const SamplingParams params =
      prepare_request({.prompts = {"a"}, .top_k = 0}, model_).prompts[0].sampling;
  EXPECT_EQ(params.temperature, 0.5);
  EXPECT_EQ(params.top_k, 0);
  EXPECT_EQ(params.top_p, 0.75);
  EXPECT_EQ(params.min_p, 0);
  EXPECT_EQ(params.repetition_penalty, 1.25);
  EXPECT_EQ(read(R"({"min_p": 0.125})").sampling.min_p, 0.125);
  EXPECT_EQ(read("{}").sampling.temperature, 1);
}

TEST_F(ModelDefaultsTest, DoSampleFalseMeansGreedy) {
  EXPECT_EQ(read(R"({"do_sample": false, "temperature": 0.6})").sampling.temperature, 0);
}

TEST_F(ModelDefaultsTest, EndOfSequenceIsTheUnionOfThreeFiles) {
  folder_.write("config.json", R"({"eos_token_id": 7})");
  for (const char* token : {R"("<turn>")", R"({"content": "<turn>", "special": true})"}) {
    folder_.write("tokenizer_config.json", concat("{\"eos_token\": ", token, "}"));
    model_.defaults = read(R"({"eos_token_id": [256, 9]})");
    EXPECT_THAT(model_.defaults.eos_token_ids, ElementsAre(7, 9, kEndToken, kTurnToken));
  }
  GenerationRequest request{.prompts = {"a"}, .stop_token_ids = {9, 1}};
  EXPECT_THAT(prepare_request(request, model_).prompts[0].sampling.stop_token_ids,
              ElementsAre(1, 7, 9, kEndToken, kTurnToken));
  request.ignore_eos = true;
  EXPECT_THAT(prepare_request(request, model_).prompts[0].sampling.stop_token_ids,
              ElementsAre(1, 9));
}

TEST_F(ModelDefaultsTest, AMultimodalCheckpointsEndOfSequenceIsInItsTextConfig) {
  folder_.write("config.json",
                R"({"eos_token_id": null, "text_config": {"eos_token_id": [7, 8]}})");
  EXPECT_THAT(read("{}").eos_token_ids, ElementsAre(7, 8));
}

TEST_F(ModelDefaultsTest, EndTokensOutsideTheVocabularyAreDroppedWithAWarning) {
  folder_.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  const ModelDefaults defaults = read(R"({"eos_token_id": [5, 9000]})");
  EXPECT_THAT(defaults.eos_token_ids, ElementsAre(5));
  EXPECT_THAT(defaults.warnings, ElementsAre(HasSubstr("</s>"), HasSubstr("9000")));
}

TEST_F(ModelDefaultsTest, BadValuesNameTheFileAndKey) {
  for (const auto& [key, value] :
       {std::pair("top_p", "7"), std::pair("temperature", "\"hot\""), std::pair("do_sample", "1"),
        std::pair("eos_token_id", "[0.5]")}) {
    const std::string file = concat("{\"", key, "\": ", value, "}");
    EXPECT_THAT(error_of([&] { read(file); }),
                AllOf(HasSubstr("generation_config.json"), HasSubstr(key)));
  }
}

}  // namespace
}  // namespace outrider
