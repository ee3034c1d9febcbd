#include "server/hub/model_files.h"

#include <array>

#include "core/error.h"
#include "engine/checkpoint/weight_files.h"

namespace outrider {
namespace {

constexpr auto kConfig = "config.json";

// A drafter may come without a tokenizer.
constexpr std::array kOptionalFiles = {"generation_config.json", "tokenizer.json",
                                       "tokenizer_config.json",  "special_tokens_map.json",
                                       "chat_template.jinja",    "chat_template.json",
                                       "added_tokens.json",      "hf_quant_config.json"};

}  // namespace

void walk_model_files(const ModelFileWalk& walk) {
  require(walk.offers(kConfig), "it has no ", kConfig);
  const WeightFile weights =
      walk.with_weights ? choose_weight_file("it", walk.offers) : WeightFile();
  walk.need(kConfig);
  for (const char* file : kOptionalFiles) {
    if (walk.offers(file)) walk.need(file);
  }
  if (!walk.with_weights) return;
  if (walk.before_weights) walk.before_weights(weights.name);
  walk.need(weights.name);
  if (!weights.is_index) return;
  const ShardIndex shards = read_shard_index(walk.folder / weights.name);
  for (const auto& shard : shards)
    require(walk.offers(shard.first), "it lacks the shard ", shard.first);
  for (const auto& shard : shards) walk.need(shard.first);
}

}  // namespace outrider
