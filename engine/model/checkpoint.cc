#include "engine/model/checkpoint.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/json_file.h"
#include "engine/model/pytorch_archive.h"
#include "engine/model/safetensors.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

using Tensors = std::map<std::string, StoredTensor>;
using Shards = std::map<fs::path, std::set<std::string>>;  // the tensor names of each file
using Parser = Tensors (*)(std::span<const std::byte>, const fs::path&);

struct Format {
  const char* single_file;
  const char* index_file;
  Parser parse;
};

constexpr std::array kFormats = {
    Format{"model.safetensors", "model.safetensors.index.json", parse_safetensors},
    Format{"pytorch_model.bin", "pytorch_model.bin.index.json", parse_pytorch_archive}};

// A dangling link counts, so that the error is about that file.
bool has_entry(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Tensors map_tensors(const fs::path& path, Parser parse, std::vector<Memory>& mappings) {
  std::error_code error;
  const size_t size = fs::file_size(path, error);  // fails for all but regular files
  require(!error, "cannot read ", path.string(), ": ", error.message());
  if (size == 0) return parse({}, path);

  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  require(file != nullptr, "cannot read ", path.string(), ": ", std::strerror(errno));
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  require(data != MAP_FAILED, "cannot map ", path.string(), ": ", std::strerror(errno));
  mappings.emplace_back(data, [size](void* mapping) { munmap(mapping, size); });
  return parse({static_cast<const std::byte*>(data), size}, path);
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

Tensors map_shards(const fs::path& index, Parser parse, std::vector<Memory>& mappings) {
  Tensors all;
  for (const auto& [file, listed] : read_index(index)) {
    require(has_entry(file), file.string(), " is missing, and ", index.string(), " puts tensor ",
            quoted_name(*listed.begin()), " in it");
    Tensors held = map_tensors(file, parse, mappings);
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

}  // namespace

// Safetensors win over pickles, and a single file over an index, as in Transformers.
Checkpoint::Checkpoint(const fs::path& folder) {
  for (const Format& format : kFormats) {
    if (has_entry(folder / format.single_file)) {
      tensors_ = map_tensors(folder / format.single_file, format.parse, mappings_);
      return;
    }
    if (has_entry(folder / format.index_file)) {
      tensors_ = map_shards(folder / format.index_file, format.parse, mappings_);
      return;
    }
  }
  std::error_code ignored;
  require(fs::is_directory(folder, ignored), folder.string(), " is not a folder");
  fail(ErrorCode::kInvalidArgument, folder.string(),
       " has neither model.safetensors nor pytorch_model.bin, nor an index of their shards");
}

}  // namespace outrider
