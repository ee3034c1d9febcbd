#include "engine/model/checkpoint.h"

#include <sys/mman.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/json_file.h"
#include "engine/model/safetensors.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

using Tensors = std::map<std::string, StoredTensor>;
using Shards = std::map<fs::path, std::set<std::string>>;  // the tensor names of each file

// A dangling link counts, so that the error is about that file.
bool has_entry(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Tensors map_tensors(const fs::path& path, std::vector<Memory>& mappings) {
  std::error_code error;
  const size_t size = fs::file_size(path, error);  // fails for all but regular files
  require(!error, "cannot read ", path.string(), ": ", error.message());
  if (size == 0) return parse_safetensors({}, path);

  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  require(file != nullptr, "cannot read ", path.string(), ": ", std::strerror(errno));
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  require(data != MAP_FAILED, "cannot map ", path.string(), ": ", std::strerror(errno));
  mappings.emplace_back(data, [size](void* mapping) { munmap(mapping, size); });
  return parse_safetensors({static_cast<const std::byte*>(data), size}, path);
}

// Judged by spelling alone: the files of a Hugging Face snapshot are links that lead out of it.
bool stays_inside(const std::string& name) {
  const fs::path path = name;
  const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
  return path.has_filename() && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end() &&
         std::none_of(name.begin(), name.end(), is_control);
}

Shards read_index(const fs::path& index) {
  const nlohmann::json root = read_json_object(index);
  const auto weight_map = root.find("weight_map");
  require(weight_map != root.end() && weight_map->is_object() && !weight_map->empty(),
          index.string(), " lists no tensors under \"weight_map\"");
  Shards shards;
  for (const auto& [name, value] : weight_map->get_ref<const nlohmann::json::object_t&>()) {
    require(value.is_string(), index.string(), " gives no file name for tensor ",
            quoted_name(name));
    const auto& file = value.get_ref<const std::string&>();
    require(stays_inside(file), index.string(), " puts tensor ", quoted_name(name), " in ",
            quoted_name(file), ", which is not a file inside the model's folder");
    shards[index.parent_path() / fs::path(file).lexically_normal()].insert(name);
  }
  return shards;
}

Tensors map_shards(const fs::path& index, std::vector<Memory>& mappings) {
  Tensors all;
  for (const auto& [file, listed] : read_index(index)) {
    require(has_entry(file), file.string(), " is missing, and ", index.string(), " puts tensor ",
            quoted_name(*listed.begin()), " in it");
    Tensors held = map_tensors(file, mappings);
    for (const std::string& name : listed) {
      require(held.contains(name), file.string(), " lacks tensor ", quoted_name(name), ", which ",
              index.string(), " puts in it");
    }
    for (const auto& [name, tensor] : held) {
      require(listed.contains(name), file.string(), " holds tensor ", quoted_name(name), ", which ",
              index.string(), " does not put in it");
    }
    all.merge(held);
  }
  return all;
}

[[noreturn]] void fail_without_weights(const fs::path& folder) {
  std::error_code ignored;
  require(fs::is_directory(folder, ignored), folder.string(), " is not a folder");
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    require(!has_entry(folder / name), folder.string(), " has ", name,
            " but no model.safetensors. Pickled weights are not supported: load the model in "
            "Transformers and write it again with save_pretrained()");
  }
  fail(ErrorCode::kInvalidArgument, folder.string(),
       " has neither model.safetensors nor model.safetensors.index.json");
}

}  // namespace

// A single file wins over an index, as in Transformers.
Checkpoint::Checkpoint(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (has_entry(single)) {
    tensors_ = map_tensors(single, mappings_);
  } else if (has_entry(index)) {
    tensors_ = map_shards(index, mappings_);
  } else {
    fail_without_weights(folder);
  }
}

}  // namespace outrider
