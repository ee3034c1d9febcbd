#include "server/hub/model_files.h"

#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/json_file.h"
#include "server/hub/names.h"

namespace outrider {
namespace {

constexpr auto kConfig = "config.json";
constexpr auto kWeights = "model.safetensors";
constexpr auto kWeightIndex = "model.safetensors.index.json";

// A drafter may come without a tokenizer.
constexpr std::array kOptionalFiles = {"generation_config.json", "tokenizer.json",
                                       "tokenizer_config.json",  "special_tokens_map.json",
                                       "chat_template.jinja",    "chat_template.json"};

std::set<std::string> read_shard_names(const std::filesystem::path& index_file) {
  const nlohmann::json index = read_json_object(index_file);
  const auto map = index.find("weight_map");
  require(map != index.end() && map->is_object() && !map->empty(), kWeightIndex,
          " has no weight_map");
  std::set<std::string> shards;
  for (const nlohmann::json& shard : *map) {
    require(shard.is_string(), kWeightIndex, " has a shard name that is not a string");
    const auto& name = shard.get_ref<const std::string&>();
    if (!is_contained_path(name)) {
      fail(ErrorCode::kInvalidArgument, kWeightIndex,
           " names a shard outside the model's folder: ", shard.dump());
    }
    shards.insert(name);
  }
  return shards;
}

}  // namespace

void walk_model_files(const ModelFileWalk& walk) {
  require(walk.offers(kConfig), "it has no ", kConfig);
  require(!walk.with_weights || walk.offers(kWeights) || walk.offers(kWeightIndex),
          "it has neither ", kWeights, " nor ", kWeightIndex,
          ", and other weight formats are not supported");
  walk.need(kConfig);
  for (const char* file : kOptionalFiles) {
    if (walk.offers(file)) walk.need(file);
  }
  if (!walk.with_weights) return;
  if (walk.offers(kWeights)) return walk.need(kWeights);
  walk.need(kWeightIndex);
  const std::set<std::string> shards = read_shard_names(walk.folder / kWeightIndex);
  for (const std::string& shard : shards) require(walk.offers(shard), "it lacks the shard ", shard);
  for (const std::string& shard : shards) walk.need(shard);
}

}  // namespace outrider
