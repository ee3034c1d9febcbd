#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/resolve.h"
#include "server/config/config.h"
#include "server/hub/model_stamps.h"
#include "server/request/served_model.h"

namespace outrider {

struct Preparation {
  ServedModel model;
  std::vector<std::string> settings;  // "key=value", as resolved
  std::vector<std::string> notes;     // the engine's choices, and the memory estimate
  std::vector<std::string> warnings;
  std::vector<std::string> errors;        // faults that cost a feature, while the rest still serves
  std::unique_ptr<ModelOverlay> overlay;  // the ranks load from it, if there is one
  std::unique_ptr<const ModelStamps> stamps;  // taken before any file was read
};

// All that `serve` does before it starts the ranks, and all that `check` does: finds or downloads
// the models, reads the tokenizer and defaults, and checks them against each other and the config.
Preparation prepare(const Config& config, GpuPolicy gpu_policy,
                    const std::function<bool()>& interrupted);

// Logs the resolved config, and what was noted on the way.
void log_preparation(const Preparation& prepared);

}  // namespace outrider
