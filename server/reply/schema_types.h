#pragma once

#include <cstdint>
#include <string_view>

#include "server/json/tree.h"

// What types a JSON Schema admits. These take any JSON, and a fault in it admits every type.

namespace outrider {

using JsonTypes = uint32_t;  // a set of these bits
inline constexpr JsonTypes kNullType = 1;
inline constexpr JsonTypes kBooleanType = 2;
inline constexpr JsonTypes kIntegerType = 4;
inline constexpr JsonTypes kFractionType = 8;  // "number" is this and kIntegerType
inline constexpr JsonTypes kStringType = 16;
inline constexpr JsonTypes kArrayType = 32;
inline constexpr JsonTypes kObjectType = 64;
inline constexpr JsonTypes kAnyType = 127;

JsonTypes type_of_value(const JsonTree& value);
JsonTypes types_named(std::string_view name);  // 0 for an unknown name
JsonTypes types_of_schema(const JsonTree& schema, const JsonTree& root);

// What "#", "#/$defs/NAME" or "#/definitions/NAME" points to; null for any other reference.
const JsonTree* find_definition(std::string_view reference, const JsonTree& root);

// The schema itself, unless it is a $ref that can be found.
const JsonTree& follow_reference(const JsonTree& schema, const JsonTree& root);

}  // namespace outrider
