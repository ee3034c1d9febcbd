#include "server/text/json_node.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "core/json_file.h"

namespace outrider {
namespace {

constexpr int kMaxDepth = 32;  // readers recurse into nested sequences

}  // namespace

JsonNode::JsonNode(const nlohmann::json* value, std::string path, int depth)
    : value_(value), path_(std::move(path)), depth_(depth) {
  check(depth <= kMaxDepth, "is nested too deeply");
}

void JsonNode::read_file(const std::filesystem::path& file,
                         const std::function<void(const JsonNode&)>& read) {
  const nlohmann::json top = read_json_object(file);
  try {
    read(JsonNode(&top, "", 0));
  } catch (const Error& error) {
    fail(error.code(), file.string(), ": ", error.what());
  }
}

bool JsonNode::is_null() const { return value_ == nullptr || value_->is_null(); }

bool JsonNode::is_string() const { return !is_null() && value_->is_string(); }

bool JsonNode::flag() const {
  check(!is_null() && value_->is_boolean(), "must be true or false");
  return value_->get<bool>();
}

double JsonNode::number() const {
  check(!is_null() && value_->is_number(), "must be a number");
  return value_->get<double>();
}

int32_t JsonNode::index() const {
  constexpr uint64_t kLimit = std::numeric_limits<int32_t>::max();
  check(!is_null() && value_->is_number_unsigned() && value_->get<uint64_t>() < kLimit,
        "must be an integer from 0 to ", kLimit - 1);
  return value_->get<int32_t>();
}

const std::string& JsonNode::string() const {
  check(is_string(), "must be a string");
  return value_->get_ref<const std::string&>();
}

JsonNode JsonNode::operator[](std::string_view key) const {
  check(is_null() || value_->is_object(), "must be an object");
  const nlohmann::json* member = !is_null() && value_->contains(key) ? &value_->at(key) : nullptr;
  return {member, (path_.empty() ? "" : path_ + ".").append(key), depth_ + 1};
}

void JsonNode::for_each_member(
    const std::function<void(const std::string&, const JsonNode&)>& visit) const {
  check(!is_null() && value_->is_object(), "must be an object");
  for (const auto& [key, member] : value_->get_ref<const nlohmann::json::object_t&>()) {
    visit(key, JsonNode(&member, (path_ + ".").append(key), depth_ + 1));
  }
}

size_t JsonNode::length() const {
  check(!is_null() && value_->is_array(), "must be a list");
  return value_->size();
}

JsonNode JsonNode::at(size_t position) const {
  const nlohmann::json* element = position < length() ? &(*value_)[position] : nullptr;
  return {element, path_ + "[" + std::to_string(position) + "]", depth_ + 1};
}

void JsonNode::refuse() const {
  fail(ErrorCode::kInvalidArgument, path_, " \"", string(), "\" is not supported");
}

}  // namespace outrider
