#include "server/http/api/fields.h"

#include <charconv>
#include <utility>

#include "server/http/api/errors.h"
#include "server/http/api/limits.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

std::vector<LogitBias> read_logit_bias(const JsonField& field) {
  constexpr size_t kListedKeyBytes = 100;
  const JsonObject& entries = field.json().members();
  field.check(field.json().is_object(), "must be an object from token ids to numbers");
  field.check(entries.size() <= kMaxLogitBiases, "has ", entries.size(),
              " entries, and the limit is ", kMaxLogitBiases);
  std::vector<LogitBias> biases;
  std::string bad_keys;
  for (const JsonMember& entry : entries) {
    const std::string& key = entry.key;
    TokenId token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error == std::errc() && end == key.data() + key.size()) {
      biases.push_back({token, field.member(entry).as<float>()});
    } else if (bad_keys.size() < kListedKeyBytes) {
      bad_keys += (bad_keys.empty() ? "" : ", ") + quote_excerpt(key);
    }
  }
  field.check(bad_keys.empty(), "has keys that are not token ids: ", bad_keys);
  return biases;
}

void read_sampling_fields(JsonField& body, GenerationRequest& request) {
  body.take("temperature").read(request.temperature);
  body.take("top_k").read(request.top_k);
  body.take("top_p").read(request.top_p);
  body.take("min_p").read(request.min_p);
  if (const JsonField seed = body.take("seed"); seed.json() != JsonTree(-1))
    seed.read(request.seed);
  body.take("repetition_penalty").read(request.repetition_penalty);
  body.take("presence_penalty").read(request.presence_penalty);
  body.take("frequency_penalty").read(request.frequency_penalty);
  if (const JsonField bias = body.take("logit_bias")) request.logit_bias = read_logit_bias(bias);
  if (const JsonField ids = body.take("allowed_token_ids")) {
    request.allowed_token_ids = ids.integers(kMaxAllowedTokenIds);
    ids.check(!request.allowed_token_ids.empty(), "is empty");
  }
}

void read_truncation_fields(JsonField& body, GenerationRequest& request) {
  body.take("truncate_prompt_tokens").read(request.truncate_prompt_tokens);
  if (const JsonField side = body.take("truncation_side")) {
    const bool is_left = side.one_of({"left", "right"}) == "left";
    request.truncation_side = is_left ? TruncationSide::kLeft : TruncationSide::kRight;
  }
}

std::string text_or_dump(const JsonField& field) {
  return field.json().is_string() ? field.as<std::string>() : field.object_text();
}

// vLLM's field.
void read_structured_outputs(JsonField outputs, GenerationRequest& request) {
  using enum StructuredOutput::Kind;
  if (const JsonField json = outputs.take("json")) {
    set_structured_output(json, {.kind = kJsonSchema, .text = text_or_dump(json)}, request);
  }
  if (const JsonField any = outputs.take("json_object"); any && any.as<bool>()) {
    set_structured_output(any, {.kind = kJsonObject}, request);
  }
  if (const JsonField regex = outputs.take("regex")) {
    set_structured_output(regex, {.kind = kRegex, .text = regex.as<std::string>()}, request);
  }
  if (const JsonField choice = outputs.take("choice")) {
    StructuredOutput output{.kind = kChoice};
    for (const JsonField& entry : choice.elements(kMaxOutputChoices)) {
      output.choices.push_back(entry.as<std::string>());
    }
    set_structured_output(choice, std::move(output), request);
  }
  if (const JsonField grammar = outputs.take("grammar")) {
    set_structured_output(grammar, {.kind = kGrammar, .text = grammar.as<std::string>()}, request);
  }
  if (const JsonField tag = outputs.take("structural_tag")) {
    set_structured_output(tag, {.kind = kStructuralTag, .text = text_or_dump(tag)}, request);
  }
  if (!request.structured_output) {
    outputs.reject("needs one of json, json_object, regex, choice, grammar and structural_tag");
  }
  bool is_one_line = false;
  outputs.take("disable_any_whitespace").read(is_one_line);
  request.structured_output->any_whitespace = !is_one_line;
  outputs.refuse_unless("whitespace_pattern", {});
  outputs.ignore({"disable_additional_properties", "disable_fallback"});  // both hold anyway
  outputs.finish();
}

// Options of vLLM that would change the answer, and so must not pass as unknown.
void refuse_missing_extensions(JsonField& body) {
  for (const char* key : {"guided_json", "guided_regex", "guided_choice", "guided_grammar"}) {
    const JsonField field = body.take(key);
    field.check(!field, "is not supported; use structured_outputs");
  }
  for (const char* key :
       {"chat_template", "documents", "logits_processors", "previous_input_messages",
        "prompt_embeds", "repetition_detection", "structural_tag", "thinking_token_budget"}) {
    body.refuse_unless(key, {});
  }
  for (const char* key : {"ec_transfer_params", "kv_transfer_params", "vllm_xargs"}) {
    body.refuse_unless(key, {JsonObject{}});
  }
  for (const char* key : {"include_stop_str_in_output", "return_prompt_text",
                          "return_weight_versions", "use_beam_search", "watermarking"}) {
    body.refuse_unless(key, {false});
  }
  body.refuse_unless("bad_words", {JsonList{}});
  body.refuse_unless("length_penalty", {1});
  body.refuse_unless("skip_special_tokens", {true});
  body.refuse_unless("spaces_between_special_tokens", {true});
}

}  // namespace

GenerationRequest read_common_fields(JsonField& body, const ServedModel& model) {
  if (const JsonField name = body.take("model")) require_model(name.as<std::string>(), model.name);
  refuse_missing_extensions(body);
  // No value of these asks anything of a reply.
  body.ignore({"user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_options",
               "prompt_cache_retention", "service_tier", "session_id", "store", "stream_interval"});

  GenerationRequest request;
  read_sampling_fields(body, request);
  read_truncation_fields(body, request);
  body.take("request_id").read(request.request_id);
  body.take("priority").read(request.priority);
  body.take("cache_salt").read(request.cache_salt);
  body.take("min_tokens").read(request.min_tokens);
  body.take("ignore_eos").read(request.ignore_eos);
  if (const JsonField ids = body.take("stop_token_ids")) {
    request.stop_token_ids = ids.integers(kMaxStopTokenIds);
  }
  body.take("max_draft_tokens").read(request.max_draft_tokens);
  if (const JsonField outputs = body.take("structured_outputs")) {
    read_structured_outputs(outputs, request);
  }
  return request;
}

void read_template_kwargs(JsonField& body, GenerationRequest& request) {
  if (const JsonField kwargs = body.take("chat_template_kwargs")) {
    request.chat_template_kwargs = kwargs.object_text();
  }
}

std::vector<std::string> read_stop_strings(const JsonField& field) {
  if (!field) return {};
  field.check(field.json().is_string() || field.json().is_list(), "must be a string or a list");
  std::vector<std::string> stops;
  for (const JsonField& stop :
       field.json().is_string() ? std::vector{field} : field.elements(kMaxStopStrings)) {
    // Checked here too, so that the error's param names the entry.
    stop.check(stops.emplace_back(stop.as<std::string>()).size() <= kMaxStopStringBytes,
               "is longer than the limit of ", kMaxStopStringBytes, " bytes");
  }
  return stops;
}

std::string read_part_type(JsonField& part, std::initializer_list<std::string_view> types) {
  const JsonField field = part.take("type");
  const JsonObject& members = part.json().members();
  // vLLM also takes a part without a type, such as {"image_url": URL}.
  const std::string type = field || members.empty() ? field.as<std::string>() : members.front().key;
  for (const char* medium : {"image", "audio", "video", "file", "document"}) {
    field.check(type.find(medium) == type.npos, quote_excerpt(type),
                " is not supported: this server takes text only, whatever the model can read");
  }
  return field.one_of(types);
}

std::string read_text(const JsonField& content, std::initializer_list<std::string_view> part_types,
                      std::string_view separator) {
  if (content.json().is_string()) return content.as<std::string>();
  content.check(content.json().is_list(), "must be a string or a list of text parts");
  std::string text;
  std::string_view before;
  for (JsonField& part : content.elements(kMaxChatMessages)) {
    read_part_type(part, part_types);
    text.append(std::exchange(before, separator)).append(part.take("text").as<std::string>());
    part.ignore({"annotations", "cache_control", "citations", "logprobs", "parsed"});
    part.finish();
  }
  return text;
}

Tool read_tool(JsonField& function, std::string_view schema_key) {
  Tool tool{.name = function.take("name").as<std::string>()};
  function.take("description").read(tool.description);
  function.take("strict").read(tool.strict);
  if (const JsonField schema = function.take(schema_key)) tool.parameters = schema.object_text();
  return tool;
}

void set_structured_output(const JsonField& field, StructuredOutput output,
                           GenerationRequest& request) {
  if (request.structured_output) {
    field.reject("cannot be combined with ", request.structured_output->field);
  }
  output.field = field.path();
  request.structured_output = std::move(output);
}

void set_json_schema(const JsonField& schema, GenerationRequest& request) {
  set_structured_output(
      schema, {.kind = StructuredOutput::Kind::kJsonSchema, .text = schema.object_text()}, request);
}

}  // namespace outrider
