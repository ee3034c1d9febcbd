#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "server/chat/jinja/value.h"

// Reading the parts of a value. What is missing reads as undefined, and an undefined value has no
// attributes or items to read.

namespace outrider::jinja {

// subject.name, which prefers a method to an entry. `name` must outlive the rendering.
Value attribute_of(const Value& subject, std::string_view name, Budget& budget);
// subject[key], which prefers an entry to a method.
Value item_of(const Value& subject, const Value& key, Budget& budget);
// subject[start:stop:step], with none for what is left out.
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step,
               Budget& budget);

const Value* find_entry(const Dict& dict, const Value& key, Budget& budget);
int64_t length_of(const Value& subject);

// What a loop over `subject` visits: items, characters or keys.
std::vector<Value> items_of(const Value& subject, Budget& budget);
// The same, but there must be `count`.
std::vector<Value> unpack(const Value& subject, size_t count, Budget& budget);
// A tuple of key and value for each entry.
std::vector<Value> pairs_of(const Dict& dict, Budget& budget);

}  // namespace outrider::jinja
