#include "engine/checkpoint/weight_files.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json_file.h"
#include "engine/checkpoint/quoted_name.h"

namespace outrider {
namespace {

// Judged by spelling alone: the files of a Hugging Face snapshot are links that lead out of it.
bool stays_inside(const std::string& name) {
  const std::filesystem::path path = name;
  const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
  return path.has_filename() && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end() &&
         std::none_of(name.begin(), name.end(), is_control);
}

}  // namespace

// Safetensors win over pickles, and a single file over an index, as in Transformers.
WeightFile choose_weight_file(const std::string& model,
                              const std::function<bool(const std::string&)>& has) {
  for (const bool is_pickled : {false, true}) {
    const std::string whole = is_pickled ? "pytorch_model.bin" : "model.safetensors";
    if (has(whole)) return {whole, is_pickled, false};
    if (const std::string index = whole + ".index.json"; has(index))
      return {index, is_pickled, true};
  }
  fail(ErrorCode::kInvalidArgument, model,
       " has neither model.safetensors nor pytorch_model.bin, nor an index of their shards");
}

ShardIndex read_shard_index(const std::filesystem::path& index) {
  const nlohmann::json root = read_json_object(index);
  const auto weight_map = root.find("weight_map");
  require(weight_map != root.end() && weight_map->is_object() && !weight_map->empty(),
          index.string(), " lists no tensors under \"weight_map\"");
  ShardIndex shards;
  for (const auto& [name, value] : weight_map->get_ref<const nlohmann::json::object_t&>()) {
    require(value.is_string(), index.string(), " gives no file name for tensor ",
            quoted_name(name));
    const auto& file = value.get_ref<const std::string&>();
    require(stays_inside(file), index.string(), " puts tensor ", quoted_name(name), " in ",
            quoted_name(file), ", which is not a file inside the model's folder");
    shards[std::filesystem::path(file).lexically_normal()].insert(name);
  }
  return shards;
}

}  // namespace outrider
