#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace outrider {

// How to reach the hub and where to keep its files.
struct HubSettings {
  std::string endpoint;  // without a final slash
  std::string token;     // empty if there is none; a secret
  std::filesystem::path cache;
  bool offline = false;
  bool progress_bar = true;
  std::string ca_file;  // these two are empty for the system's certificates
  std::string ca_folder;
  std::chrono::seconds metadata_timeout{};  // the longest silence before a request is given up
  std::chrono::seconds download_timeout{};
};

// Reads the environment variables and the token file as huggingface_hub does. A token or a cache in
// `chosen` stands.
HubSettings read_hub_settings(const HubSettings& chosen = {});

}  // namespace outrider
