#include "server/hub/model_overlay.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/files.h"
#include "core/json_file.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr auto kGenerationFile = "generation_config.json";
constexpr std::array kSamplingKeys = {"do_sample", "temperature", "top_k",
                                      "top_p",     "min_p",       "repetition_penalty"};

// As in vLLM, a value takes the old one's place whole, except that a nested config is merged.
void apply_overrides(json& config, const json& overrides) {
  for (const auto& entry : overrides.items()) {
    json& value = config[entry.key()];
    if (entry.key() == "text_config" && value.is_object() && entry.value().is_object()) {
      apply_overrides(value, entry.value());
    } else {
      value = entry.value();
    }
  }
}

json overridden_generation(const fs::path& model_folder, const ModelOverrides& overrides) {
  json file = read_optional_json_object(model_folder / kGenerationFile);
  if (overrides.generation_source == kNeutralGenerationConfig) {
    for (const char* key : kSamplingKeys) file.erase(key);  // the end-of-sequence ids stay
  } else if (overrides.generation_source != kOwnGenerationConfig) {
    file = read_json_object(expand_home(overrides.generation_source) / kGenerationFile);
  }
  if (overrides.generation_config.empty()) return file;
  const json changes = json::parse(overrides.generation_config);
  for (const auto& entry : changes.items()) {
    require(std::ranges::count(kSamplingKeys, entry.key()) > 0,
            "override_generation_config: ", entry.key(),
            " is not supported; it takes temperature, top_k, top_p, min_p and repetition_penalty");
  }
  if (changes.contains("temperature")) file.erase("do_sample");
  file.update(changes);
  return file;
}

void write_json(const fs::path& file, const json& content) {
  require(!!(std::ofstream(file) << content << std::flush), "cannot write ", file.string(), ": ",
          std::strerror(errno));
}

}  // namespace

ModelOverlay::ModelOverlay() {
  const char* parent = std::getenv("TMPDIR");
  std::string name = concat(parent != nullptr ? parent : "/tmp", "/outrider-overrides-XXXXXX");
  const bool is_made = mkdtemp(name.data()) != nullptr;
  require(is_made, "overriding a model's config needs a temporary folder; cannot create ", name,
          ": ", std::strerror(errno), " (TMPDIR moves it)");
  folder_ = fs::absolute(name);
}

// Since it delegates, a failure here runs the destructor.
ModelOverlay::ModelOverlay(const fs::path& model_folder, const ModelOverrides& overrides)
    : ModelOverlay() {
  if (!overrides.config.empty()) {
    json config = read_json_object(model_folder / "config.json");
    apply_overrides(config, json::parse(overrides.config));
    write_json(folder_ / "config.json", config);
  }
  if (overrides.changes_generation()) {
    write_json(folder_ / kGenerationFile, overridden_generation(model_folder, overrides));
  }
  for (const fs::path& file : fs::directory_iterator(fs::absolute(model_folder))) {
    if (!fs::exists(folder_ / file.filename())) fs::create_symlink(file, folder_ / file.filename());
  }
}

ModelOverlay::~ModelOverlay() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);  // the links, and not what they lead to
}

}  // namespace outrider
