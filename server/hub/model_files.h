#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace outrider {

// Calls `need` with each file of a model that the server reads, small ones first. `offers` tells
// whether the model has a file. If the weights are in shards, their index is read from `folder`
// once `need` has had it. Throws if a file that the server cannot do without is not on offer.
struct ModelFileWalk {
  std::filesystem::path folder;
  bool with_weights = true;
  std::function<bool(const std::string& file)> offers;
  std::function<void(const std::string& file)> need;
  std::function<void(const std::string& first_file)> before_weights;  // optional
};

void walk_model_files(const ModelFileWalk& walk);

}  // namespace outrider
