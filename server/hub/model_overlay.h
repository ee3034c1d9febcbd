#pragma once

#include <filesystem>
#include <string>

namespace outrider {

inline constexpr std::string_view kOwnGenerationConfig = "auto";
inline constexpr std::string_view kNeutralGenerationConfig = "vllm";

// What the user wants changed in a model's JSON files.
struct ModelOverrides {
  std::string config;  // a JSON object, or empty
  // Where the sampling defaults come from: one of the two constants, or a folder.
  std::string generation_source{kOwnGenerationConfig};
  std::string generation_config;  // a JSON object, or empty

  bool changes_generation() const {
    return generation_source != kOwnGenerationConfig || !generation_config.empty();
  }
  bool empty() const { return config.empty() && !changes_generation(); }
};

// A temporary folder with the changed files, and links to a model's others. Every reader of the
// model, in any process, thus sees the same overrides. Keep it until the ranks have loaded.
class ModelOverlay {
 public:
  ModelOverlay(const std::filesystem::path& model_folder, const ModelOverrides& overrides);
  ModelOverlay(const ModelOverlay&) = delete;
  ~ModelOverlay();

  const std::filesystem::path& folder() const { return folder_; }

 private:
  ModelOverlay();

  std::filesystem::path folder_;
};

}  // namespace outrider
