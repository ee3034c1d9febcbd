#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>

namespace outrider {

// The file of a model that holds its weights, or lists their shards.
struct WeightFile {
  std::string name;
  bool is_pickled = false;
  bool is_index = false;
};

// Chooses among the files that `has`, or throws with `model` as the subject.
WeightFile choose_weight_file(const std::string& model,
                              const std::function<bool(const std::string&)>& has);

// The tensor names of each shard, by the shard's path within the index's folder.
using ShardIndex = std::map<std::string, std::set<std::string>>;
ShardIndex read_shard_index(const std::filesystem::path& index);

}  // namespace outrider
