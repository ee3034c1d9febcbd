#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "server/json/field.h"
#include "server/request/served_model.h"

// Readers of the fields that the APIs have in common.

namespace outrider {

// The model's name, sampling, and the extensions of vLLM and our own, which every API takes.
GenerationRequest read_common_fields(JsonField& body, const ServedModel& model);

void read_template_kwargs(JsonField& body, GenerationRequest& request);
std::vector<std::string> read_stop_strings(const JsonField& field);

// The `type` of a part of a message, which must be one of these. Images and other media are refused
// as such.
std::string read_part_type(JsonField& part, std::initializer_list<std::string_view> types);

// A string, or a list of parts of these types, each with a `text`.
std::string read_text(const JsonField& content, std::initializer_list<std::string_view> part_types,
                      std::string_view separator = "\n");

// {name, description, strict}, and the schema under `schema_key`.
Tool read_tool(JsonField& function, std::string_view schema_key);

// A request can have only one.
void set_structured_output(const JsonField& field, StructuredOutput output,
                           GenerationRequest& request);
void set_json_schema(const JsonField& schema, GenerationRequest& request);

}  // namespace outrider
