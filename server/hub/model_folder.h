#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace outrider {

struct ModelSource {
  std::string name_or_folder;     // "Qwen/Qwen3-0.6B", or a folder
  std::string revision = "main";  // a branch, tag or commit; for a name only
  bool with_weights = true;
  std::string cache;  // these two override the environment, unless they are empty
  std::string token;
  // Polled while waiting. Once it returns true the download ends with kUnavailable, and a later
  // call resumes it.
  std::function<bool()> interrupted;
  // Gets the folder once all but the weights are there, if those have yet to be downloaded. It
  // throws if they would be of no use.
  std::function<void(const std::filesystem::path&)> vet;
};

// The folder that holds a model's files. An existing folder is returned as it is. A name is
// downloaded into the Hugging Face cache, or found there when the hub cannot be reached.
std::filesystem::path locate_model(const ModelSource& source);

}  // namespace outrider
