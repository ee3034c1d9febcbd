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
constexpr std::string_view kIndexSuffix = ".index.json";
// In order of preference. Each may come whole, or as an index and shards.
constexpr std::array kWeightFiles = {"model.safetensors", "pytorch_model.bin"};

// A drafter may come without a tokenizer.
constexpr std::array kOptionalFiles = {"generation_config.json", "tokenizer.json",
                                       "tokenizer_config.json",  "special_tokens_map.json",
                                       "chat_template.jinja",    "chat_template.json"};

std::set<std::string> read_shard_names(const std::filesystem::path& index_file) {
  const nlohmann::json index = read_json_object(index_file);
  const std::string index_name = index_file.filename();
  const auto map = index.find("weight_map");
  require(map != index.end() && map->is_object() && !map->empty(), index_name,
          " has no weight_map");
  std::set<std::string> shards;
  for (const nlohmann::json& shard : *map) {
    require(shard.is_string(), index_name, " has a shard name that is not a string");
    const auto& name = shard.get_ref<const std::string&>();
    if (!is_contained_path(name)) {
      fail(ErrorCode::kInvalidArgument, index_name,
           " names a shard outside the model's folder: ", shard.dump());
    }
    shards.insert(name);
  }
  return shards;
}

// The file that holds the weights or lists their shards.
std::string choose_weights(const ModelFileWalk& walk) {
  for (const char* whole : kWeightFiles) {
    for (const std::string& file : {std::string(whole), concat(whole, kIndexSuffix)}) {
      if (walk.offers(file)) return file;
    }
  }
  fail(ErrorCode::kInvalidArgument,
       "it has neither model.safetensors nor pytorch_model.bin, nor an index of their shards");
}

}  // namespace

void walk_model_files(const ModelFileWalk& walk) {
  require(walk.offers(kConfig), "it has no ", kConfig);
  const std::string weights = walk.with_weights ? choose_weights(walk) : "";
  walk.need(kConfig);
  for (const char* file : kOptionalFiles) {
    if (walk.offers(file)) walk.need(file);
  }
  if (!walk.with_weights) return;
  walk.need(weights);
  if (!weights.ends_with(kIndexSuffix)) return;
  const std::set<std::string> shards = read_shard_names(walk.folder / weights);
  for (const std::string& shard : shards) require(walk.offers(shard), "it lacks the shard ", shard);
  for (const std::string& shard : shards) walk.need(shard);
}

}  // namespace outrider
