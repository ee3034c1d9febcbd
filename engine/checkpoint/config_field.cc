#include "engine/checkpoint/config_field.h"

#include <nlohmann/json.hpp>

#include "core/json_file.h"

namespace outrider {

using nlohmann::json;

ConfigField::ConfigField(std::shared_ptr<const json> document, const json* value, std::string name)
    : document_(std::move(document)), value_(value), name_(std::move(name)) {}

ConfigField ConfigField::read(const std::filesystem::path& folder, const char* name) {
  const std::filesystem::path file = folder / name;
  const auto document = std::make_shared<const json>(read_json_object(file));
  return {document, document.get(), file.string() + ": "};
}

ConfigField ConfigField::operator[](const std::string& key) const {
  check(!given() || value_->is_object(), "expected an object");
  const bool found = given() && value_->contains(key);
  const bool is_root = value_ == document_.get();
  return {document_, found ? &value_->at(key) : nullptr, name_ + (is_root ? "" : ".") + key};
}

bool ConfigField::given() const { return !absent() && !value_->is_null(); }

bool ConfigField::has_content() const { return given() && !value_->empty(); }

bool ConfigField::is_flag() const { return given() && value_->is_boolean(); }

std::vector<ConfigField> ConfigField::items() const {
  if (!given()) return {};
  if (!value_->is_array()) return {*this};
  std::vector<ConfigField> all;
  for (const json& item : *value_) {
    all.push_back({document_, &item, concat(name_, '[', all.size(), ']')});
  }
  return all;
}

std::vector<std::string> ConfigField::keys() const {
  if (!given()) return {};
  check(value_->is_object(), "expected an object");
  std::vector<std::string> all;
  for (const auto& [key, value] : value_->get_ref<const json::object_t&>()) all.push_back(key);
  return all;
}

bool ConfigField::flag(bool fallback) const {
  check(!given() || value_->is_boolean(), "expected true or false");
  return given() ? value_->get<bool>() : fallback;
}

std::string ConfigField::text(const std::string& fallback) const {
  check(!given() || value_->is_string(), "expected a string");
  return given() ? value_->get<std::string>() : fallback;
}

double ConfigField::number(std::optional<double> fallback) const {
  if (!given() && fallback) return *fallback;
  check(given() && value_->is_number(), "expected a number");
  return value_->get<double>();
}

int ConfigField::integer(int least, int most, std::optional<int> fallback) const {
  const double value = number(fallback);
  check(value >= least && value <= most && value == static_cast<int>(value),
        "expected a whole number from ", least, " to ", most);
  return static_cast<int>(value);
}

std::string ConfigField::shown() const {
  if (absent()) return "absent";
  if (value_->is_structured()) return concat("an ", value_->type_name());
  return value_->dump(-1, ' ', /*ensure_ascii=*/true);
}

}  // namespace outrider
