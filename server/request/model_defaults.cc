#include "server/request/model_defaults.h"

#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/json_file.h"

namespace outrider {
namespace {

using Json = nlohmann::json;

// A JSON file that may be missing, as may any of its keys.
class OptionalFile {
 public:
  explicit OptionalFile(const std::filesystem::path& path)
      : path_(path.string()), root_(read_optional_json_object(path)) {}

  const std::string& path() const { return path_; }

  Json operator[](const char* key) const { return root_.value(key, Json()); }

  template <class T>
  void read_number(const char* key, T& target) const {
    const Json value = (*this)[key];
    if (value.is_null()) return;
    require(value.is_number(), path_, ": ", key, " must be a number, not ", value.dump());
    target = value.get<T>();
  }

 private:
  std::string path_;
  Json root_;
};

SamplingParams read_sampling(const OptionalFile& file, int vocab_size) {
  SamplingParams sampling;
  file.read_number("temperature", sampling.temperature);
  file.read_number("top_k", sampling.top_k);
  file.read_number("top_p", sampling.top_p);
  file.read_number("min_p", sampling.min_p);
  file.read_number("repetition_penalty", sampling.repetition_penalty);
  const Json do_sample = file["do_sample"];
  require(do_sample.is_null() || do_sample.is_boolean(), file.path(),
          ": do_sample must be true or false, not ", do_sample.dump());
  if (do_sample == false) sampling.temperature = 0;
  try {
    validate(sampling, vocab_size);
  } catch (const Error& error) {
    fail(error.code(), file.path(), ": ", error.what());
  }
  return sampling;
}

void add_eos_ids(const OptionalFile& file, std::set<int64_t>& ids) {
  Json value = file["eos_token_id"];
  // A multimodal checkpoint keeps its language model's settings apart.
  if (const Json text = file["text_config"]; value.is_null() && text.is_object()) {
    value = text.value("eos_token_id", Json());
  }
  for (const Json& id : value) {  // a lone number iterates once, and null never
    require(id.is_number_integer(), file.path(),
            ": eos_token_id must be a token id or a list of them, not ", value.dump());
    ids.insert(id.get<int64_t>());
  }
}

// Older files hold an object in place of the string.
std::optional<std::string> read_eos_token(const OptionalFile& file) {
  Json value = file["eos_token"];
  if (value.is_object()) value = value.value("content", Json());
  if (value.is_null()) return std::nullopt;
  require(value.is_string(), file.path(), ": eos_token must be a string, not ", value.dump());
  return value.get<std::string>();
}

}  // namespace

ModelDefaults read_model_defaults(const std::filesystem::path& folder, const Tokenizer* tokenizer,
                                  int vocab_size) {
  const OptionalFile generation_config(folder / "generation_config.json");
  ModelDefaults defaults{.sampling = read_sampling(generation_config, vocab_size)};

  std::set<int64_t> ids;
  add_eos_ids(OptionalFile(folder / "config.json"), ids);
  add_eos_ids(generation_config, ids);
  const OptionalFile tokenizer_config(folder / "tokenizer_config.json");
  if (const auto token = read_eos_token(tokenizer_config); token && tokenizer != nullptr) {
    if (const std::optional<TokenId> id = tokenizer->find(*token)) {
      ids.insert(*id);
    } else {
      defaults.warnings.push_back(
          concat(tokenizer_config.path(), ": eos_token ", *token, " is not in the vocabulary"));
    }
  }
  for (const int64_t id : ids) {
    if (id >= 0 && id < vocab_size) {
      defaults.eos_token_ids.push_back(static_cast<TokenId>(id));
    } else {
      defaults.warnings.push_back(
          concat(folder.string(), ": eos_token_id ", id, " is not in the vocabulary"));
    }
  }
  return defaults;
}

}  // namespace outrider
