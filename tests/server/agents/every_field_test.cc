// Sets every field of a request through each protocol, and sees it arrive.

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <set>

#include "server/grpc/messages.h"
#include "server/http/anthropic/messages.h"
#include "server/http/openai/completions.h"
#include "server/http/openai/responses.h"
#include "server/json/parse.h"
#include "server/request/request_service.h"
#include "tests/server/byte_model.h"
#include "tests/server/fake_engine.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

template <class T, class Describe>
JsonList list_of(const std::vector<T>& items, const Describe& describe) {
  JsonList list;
  for (const T& item : items) list.emplace_back(describe(item));
  return list;
}

template <class T>
JsonList list_of(const std::vector<T>& items) {
  return {items.begin(), items.end()};
}

JsonTree prompt_fields(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) return list_of(*ids);
  return list_of(std::get<Chat>(prompt), [](const ChatMessage& message) {
    const auto& [role, content, name, reasoning, calls, call_id] = message;
    const auto call_fields = [](const ToolCall& c) { return JsonList{c.id, c.name, c.arguments}; };
    return JsonList{role, content, name, reasoning, list_of(calls, call_fields), call_id};
  });
}

// A new member of the request stops this from compiling, until the tests below set it.
JsonTree all_fields(const GenerationRequest& request) {
  const auto& [request_id, may_share_id, prompts, choices, truncation, side, temperature, top_k,
               top_p, min_p, seed, repetition, presence, frequency, logit_bias, allowed, max_tokens,
               min_tokens, stop, stop_token_ids, ignore_eos, max_draft_tokens, prediction, logprobs,
               reported, prompt_logprobs, priority, cache_salt, output, kwargs,
               add_generation_prompt, continue_final_message, folds_system_messages,
               reasoning_effort, reasoning_budget, tools, tool_choice, parallel_tool_calls,
               arrival] = request;
  const auto bias_fields = [](const LogitBias& entry) { return JsonList{entry.token, entry.bias}; };
  const auto tool_fields = [](const Tool& tool) {
    return JsonList{tool.name, tool.description, tool.parameters, tool.strict};
  };
  JsonTree output_fields;
  if (output) {
    output_fields = JsonList{static_cast<int>(output->kind), output->text, list_of(output->choices),
                             output->any_whitespace};
  }
  return JsonObject{
      {"request_id", request_id},
      {"prompts", list_of(prompts, prompt_fields)},
      {"choices", choices},
      {"truncation", JsonList{truncation, static_cast<int>(side)}},
      {"sampling", JsonList{temperature, top_k, top_p, min_p, seed, repetition, presence, frequency,
                            list_of(logit_bias, bias_fields), list_of(allowed)}},
      {"stopping",
       JsonList{max_tokens, min_tokens, list_of(stop), list_of(stop_token_ids), ignore_eos}},
      {"max_draft_tokens", max_draft_tokens},
      {"prediction", prediction},
      {"logprobs", JsonList{logprobs, list_of(reported), prompt_logprobs}},
      {"priority", priority},
      {"cache_salt", cache_salt},
      {"output", output_fields},
      {"kwargs", kwargs},
      {"ending", JsonList{add_generation_prompt, continue_final_message}},
      {"folds", folds_system_messages},
      {"effort", reasoning_effort},
      {"budget", reasoning_budget},
      {"tools", list_of(tools, tool_fields)},
      {"tool_choice",
       JsonList{static_cast<int>(tool_choice.mode), tool_choice.name, parallel_tool_calls}},
  };
}

// Keys are out of alphabetical order, so that sorting them would show.
constexpr const char* kKeptOrder = R"({"z":1,"a":2})";

GenerationRequest full_request() {
  const Chat chat = {{.role = "system", .content = "S"},
                     {.role = "user", .content = "U", .name = "Ann"},
                     {"assistant", "A", "", "R", {{"c1", "f", kKeptOrder}}},
                     {.role = "tool", .content = "T", .tool_call_id = "c1"}};
  return {.request_id = "id",
          .prompts = {chat},
          .truncate_prompt_tokens = 900,
          .truncation_side = TruncationSide::kRight,
          .temperature = 0.5,
          .top_k = 3,
          .top_p = 0.75,
          .min_p = 0.125,
          .seed = UINT64_MAX,
          .repetition_penalty = 1.5,
          .presence_penalty = 0.25,
          .frequency_penalty = -0.25,
          .logit_bias = {{7, 2}},
          .allowed_token_ids = {7, 9},
          .max_tokens = 9,
          .min_tokens = 2,
          .stop = {"!"},
          .stop_token_ids = {8},
          .ignore_eos = true,
          .max_draft_tokens = 4,
          .prediction = "P",
          .logprobs = 5,
          .logprob_token_ids = {6},
          .prompt_logprobs = 6,
          .priority = -1,
          .cache_salt = "salt",
          .structured_output = StructuredOutput{StructuredOutput::Kind::kJsonSchema, kKeptOrder},
          .chat_template_kwargs = kKeptOrder,
          .add_generation_prompt = false,
          .continue_final_message = true,
          .reasoning_effort = "low",
          .tools = {{"f", "D", kKeptOrder, true}},
          .tool_choice = {ToolChoice::Mode::kRequired, "f"},
          .parallel_tool_calls = false};
}

// Responses and Messages have no names, predictions, logprobs or flags for the template.
GenerationRequest full_agent_request() {
  GenerationRequest request = full_request();
  std::get<Chat>(request.prompts[0])[1].name.clear();
  request.prediction.clear();
  request.logprobs = request.prompt_logprobs = std::nullopt;
  request.logprob_token_ids.clear();
  request.add_generation_prompt = std::nullopt;
  request.continue_final_message = false;
  request.folds_system_messages = true;
  return request;
}

void expect_same(const GenerationRequest& arrived, const GenerationRequest& expected) {
  EXPECT_EQ(all_fields(arrived).dump(), all_fields(expected).dump());
}

// No field may be left unread.
GenerationRequest read_body(decltype(ApiEndpoint::read) read, const std::string& fields) {
  const JsonTree root = parse_json('{' + fields + '}', "the body");
  JsonField body(root);
  GenerationRequest request = read(body, {.name = "m"}).request;
  body.finish();
  return request;
}

const std::string kCommonFields = R"("model": "m", "request_id": "id", "temperature": 0.5,
    "top_k": 3, "top_p": 0.75, "min_p": 0.125, "seed": 18446744073709551615,
    "repetition_penalty": 1.5, "presence_penalty": 0.25, "frequency_penalty": -0.25,
    "logit_bias": {"7": 2}, "min_tokens": 2, "stop_token_ids": [8], "ignore_eos": true,
    "cache_salt": "salt", "allowed_token_ids": [7, 9], "truncate_prompt_tokens": 900,
    "truncation_side": "right",
    "max_draft_tokens": 4, "priority": -1, "chat_template_kwargs": {"z": 1, "a": 2},)";

TEST(EveryFieldTest, TheFullRequestLeavesNoFieldAtItsDefault) {
  GenerationRequest full = full_request();
  full.choices = 2;
  full.folds_system_messages = true;
  full.reasoning_budget = 7;
  const JsonTree unset = all_fields({});
  const JsonTree set = all_fields(full);
  for (const auto& [key, value] : set.members()) {
    EXPECT_TRUE(value != unset[key]) << key;
    for (size_t i = 0; i < unset[key].list().size(); ++i) {
      EXPECT_TRUE(value.list()[i] != unset[key].list()[i]) << key << i;
    }
  }
}

TEST(EveryFieldTest, ArrivesThroughChatCompletions) {
  GenerationRequest expected = full_request();
  expected.choices = 2;
  expect_same(
      read_body(read_chat_completion, kCommonFields + R"("n": 2, "max_tokens": 9, "stop": "!",
      "messages": [{"role": "developer", "content": "S"},
        {"role": "user", "name": "Ann", "content": [{"type": "text", "text": "U"}]},
        {"role": "assistant", "content": "A", "reasoning_content": "R", "tool_calls": [{"id": "c1",
          "type": "function", "function": {"name": "f", "arguments": "{\"z\":1,\"a\":2}"}}]},
        {"role": "tool", "content": "T", "tool_call_id": "c1"}],
      "prediction": {"type": "content", "content": "P"}, "logprobs": true, "top_logprobs": 5,
      "logprob_token_ids": [6],
      "prompt_logprobs": 6, "add_generation_prompt": false, "continue_final_message": true,
      "response_format": {"type": "json_schema", "json_schema": {"schema": {"z": 1, "a": 2}}},
      "reasoning_effort": "low", "parallel_tool_calls": false,
      "tools": [{"type": "function", "function": {"name": "f", "description": "D", "strict": true,
        "parameters": {"z": 1, "a": 2}}}],
      "tool_choice": {"type": "function", "function": {"name": "f"}})"),
      expected);
}

TEST(EveryFieldTest, ArrivesThroughResponses) {
  expect_same(read_body(read_response_request, kCommonFields + R"("max_output_tokens": 9,
      "stop": ["!"], "instructions": "S", "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "U"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "R"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]},
        {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{\"z\":1,\"a\":2}"},
        {"type": "function_call_output", "call_id": "c1", "output": "T"}],
      "text": {"format": {"type": "json_schema", "name": "n", "schema": {"z": 1, "a": 2}}},
      "reasoning": {"effort": "low"}, "parallel_tool_calls": false,
      "tools": [{"type": "function", "name": "f", "description": "D", "strict": true,
        "parameters": {"z": 1, "a": 2}}],
      "tool_choice": {"type": "function", "name": "f"})"),
              full_agent_request());
}

TEST(EveryFieldTest, ArrivesThroughMessages) {
  GenerationRequest expected = full_agent_request();
  expected.reasoning_budget = 7;
  expect_same(read_body(read_messages_request, kCommonFields + R"("max_tokens": 9,
      "stop_sequences": ["!"], "system": [{"type": "text", "text": "S"}], "messages": [
        {"role": "user", "content": "U"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "R", "signature": ""},
          {"type": "text", "text": "A"},
          {"type": "tool_use", "id": "c1", "name": "f", "input": {"z": 1, "a": 2}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "T"}]}],
      "thinking": {"type": "enabled", "budget_tokens": 7},
      "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {"z": 1, "a": 2}}},
      "tools": [{"name": "f", "description": "D", "strict": true, "input_schema": {"z": 1, "a": 2}}],
      "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": true})"),
              expected);
}

// Notes which fields of the schema the test's messages have set.
class WireRequests {
 public:
  GenerationRequest read(const std::string& text) {
    v1::GenerateRequest message;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
    note(message);
    return from_message(message);
  }

  std::vector<std::string> unset(const google::protobuf::Descriptor& kind) const {
    std::vector<std::string> names;
    for (int i = 0; i < kind.field_count(); ++i) {
      const auto& field = *kind.field(i);
      if (!set_.contains(&field)) names.push_back(field.full_name());
      if (field.message_type() == nullptr) continue;
      std::ranges::copy(unset(*field.message_type()), std::back_inserter(names));
    }
    return names;
  }

 private:
  void note(const google::protobuf::Message& message) {
    const auto& reflection = *message.GetReflection();
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const auto* field : fields) {
      set_.insert(field);
      if (field->message_type() == nullptr) continue;
      if (!field->is_repeated()) note(reflection.GetMessage(message, field));
      for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
        note(reflection.GetRepeatedMessage(message, field, i));
      }
    }
  }

  std::set<const google::protobuf::FieldDescriptor*> set_;
};

TEST(EveryFieldTest, ArrivesThroughGrpcAndTextCompletions) {
  WireRequests wire;
  expect_same(wire.read(R"(request_id: "id" logprobs: 5 prompt_logprobs: 6 priority: -1
      return_prompt_token_ids: true cache_salt: "salt" logprob_token_ids: 6
      truncate_prompt_tokens: 900 truncation_side: TRUNCATION_SIDE_RIGHT
      chat {
        messages {role: "system" content: "S"} messages {role: "user" content: "U" name: "Ann"}
        messages {role: "assistant" content: "A" reasoning: "R"
                  tool_calls {id: "c1" name: "f" arguments: '{"z":1,"a":2}'}}
        messages {role: "tool" content: "T" tool_call_id: "c1"}
        chat_template_kwargs: '{"z":1,"a":2}' add_generation_prompt: false
        continue_final_message: true reasoning_effort: "low" parallel_tool_calls: false
        tools {name: "f" description: "D" parameters: '{"z":1,"a":2}' strict: true}
        tool_choice {name: "f"}}
      sampling {temperature: 0.5 top_k: 3 top_p: 0.75 min_p: 0.125 seed: 18446744073709551615
                repetition_penalty: 1.5 presence_penalty: 0.25 frequency_penalty: -0.25
                logit_bias {key: 7 value: 2} allowed_token_ids: [7, 9]}
      stopping {max_tokens: 9 min_tokens: 2 stop: "!" stop_token_ids: 8 ignore_eos: true}
      speculation {max_draft_tokens: 4 prediction: "P"}
      structured_output {json_schema: '{"z":1,"a":2}'})"),
              full_request());
  EXPECT_EQ(wire.read("chat {tool_choice {mode: MODE_NONE}}").tool_choice.mode,
            ToolChoice::Mode::kNone);

  // The fields that exclude those above.
  using enum StructuredOutput::Kind;
  const std::tuple<std::string, std::string, StructuredOutput> outputs[] = {
      {"json_object: true", R"("json_object": true)", {kJsonObject}},
      {"regex: 'a+'", R"("regex": "a+")", {kRegex, "a+"}},
      {"choice {values: ['a', 'b']}", R"("choice": ["a", "b"])", {kChoice, "", {"a", "b"}}},
      {"grammar: 'g'", R"("grammar": "g")", {kGrammar, "g"}},
      {"structural_tag: '{}'", R"("structural_tag": "{}")", {kStructuralTag, "{}"}},
      {"json_schema: '{}' disable_any_whitespace: true",
       R"("json": {}, "disable_any_whitespace": true)",
       {kJsonSchema, "{}", {}, false}}};
  for (const auto& [proto, json, output] : outputs) {
    const GenerationRequest expected{.prompts = {"p"}, .structured_output = output};
    expect_same(wire.read(concat("prompt: 'p' structured_output {", proto, '}')), expected);
    expect_same(read_body(read_text_completion,
                          concat(R"("prompt": "p", "max_tokens": null, "structured_outputs": {)",
                                 json, '}')),
                expected);
  }
  expect_same(wire.read("tokens {ids: [1, 2]}"), {.prompts = {std::vector{1, 2}}});
  EXPECT_THAT(wire.unset(*v1::GenerateRequest::descriptor()), testing::IsEmpty());
}

TEST(EveryFieldTest, GoesOnToTheTemplateAndTheEngine) {
  const TempFolder folder;
  ServedModel model = byte_model();
  model.chat_template = ChatTemplate::from_file(
      folder.write(
          "t.jinja",
          "{{ z }}{{ y }}{{ enable_thinking }} {{ reasoning_effort }} {{ tools | tojson }}"
          "{{ messages[:2] | tojson }}{% for m in messages if m.tool_calls %}"
          "{{ m.reasoning_content }}<tool_call>{{ m.tool_calls[0].function | tojson }}"
          "</tool_call>{% endfor %}{{ messages[-1].tool_call_id }}{{ messages[-1].content }}<end>"),
      folder.path(), {.default_chat_template_kwargs = R"({"z": 0, "y": "Y"})"});
  RequestService service;
  auto owned = std::make_unique<FakeEngine>();
  FakeEngine& engine = *owned;
  service.open(std::move(model), std::move(owned));
  GenerationRequest asked = full_request();
  asked.choices = 2;
  // min_tokens and ignore_eos exclude a grammar. test_structured_output.py sees those arrive.
  asked.structured_output.reset();
  asked.tool_choice = {};
  asked.tools[0].strict = false;
  const Ticket ticket = service.generate(asked, [](const ReplyChunk& chunk) {
    EXPECT_STREQ(chunk.error ? chunk.error->what() : "", "");
  });

  const Request& request = engine.request(1);
  EXPECT_EQ(detokenize(request.prompt, service.model()),
            R"(1YTrue low [{"type": "function", "function": {"name": "f", "description": "D", )"
            R"("parameters": {"z": 1, "a": 2}}}][{"role": "system", "content": "S"}, )"
            R"({"role": "user", "content": "U", "name": "Ann"}])"
            R"(R<tool_call>{"name": "f", "arguments": {"z": 1, "a": 2}}</tool_call>c1T)");
  EXPECT_EQ(request.cache_salt, "salt");
  const SamplingParams& s = request.sampling;
  EXPECT_THAT(s.allowed_token_ids, testing::ElementsAre(7, 9));
  EXPECT_THAT(s.logprob_token_ids, testing::ElementsAre(6));
  const JsonTree arrived = JsonList{s.temperature,
                                    s.top_k,
                                    s.top_p,
                                    s.min_p,
                                    s.seed,
                                    s.repetition_penalty,
                                    s.presence_penalty,
                                    s.frequency_penalty,
                                    s.logit_bias.at(0).token,
                                    s.min_tokens,
                                    list_of(s.stop_token_ids),
                                    s.logprobs,
                                    int64_t{s.choice},
                                    request.max_tokens,
                                    request.max_draft_tokens,
                                    list_of(request.prediction),
                                    request.prompt_logprobs,
                                    request.priority,
                                    request.sibling_index};
  EXPECT_EQ(arrived.dump(),
            "[0.5,3,0.75,0.125,18446744073709551615,1.5,0.25,-0.25,7,2,[8],5,1,9,4,[80],6,-1,1]");
}

}  // namespace
}  // namespace outrider
