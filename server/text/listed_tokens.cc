#include "server/text/listed_tokens.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>

#include "core/json_file.h"

namespace outrider {
namespace {

using nlohmann::json;

constexpr std::array kStandardNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

// A string, or an object with `content` and flags. Anything else, such as add_bos_token's true, is
// no token.
std::optional<AddedToken> token_of(const json& value, bool special) {
  const json entry = value.is_object() ? value : json{{"content", value}};
  const json content = entry.value("content", json());
  if (!content.is_string() || content.get_ref<const std::string&>().empty()) return std::nullopt;
  const auto flag = [&](const char* key, bool fallback) {
    return entry.value(key, json(fallback)) == true;
  };
  special = special || flag("special", false);
  return AddedToken{.spelling = content.get<std::string>(),
                    .special = special,
                    .normalized = flag("normalized", !special),
                    .single_word = flag("single_word", false),
                    .lstrip = flag("lstrip", false),
                    .rstrip = flag("rstrip", false)};
}

// In the order in which Transformers adds them.
void read_special_tokens(const json& config, ListedTokens& listed) {
  const auto add = [&](const json& value, bool is_named) {
    if (std::optional<AddedToken> token = token_of(value, /*special=*/true)) {
      if (is_named) listed.named.push_back(token->spelling);
      listed.if_absent.push_back(std::move(*token));
    }
  };
  for (const char* name : kStandardNames) add(config.value(name, json()), /*is_named=*/true);
  for (const auto& entry : config.items()) {
    if (entry.key().ends_with("_token")) add(entry.value(), /*is_named=*/true);
  }
  const json extra =
      config.value("extra_special_tokens", config.value("additional_special_tokens", json()));
  for (const json& value : extra) add(value, /*is_named=*/extra.is_object());
}

std::vector<AddedToken> read_decoder(const json& decoder, const std::filesystem::path& file) {
  std::map<int64_t, AddedToken> by_id;
  for (const auto& entry : decoder.items()) {
    std::optional<AddedToken> token = token_of(entry.value(), /*special=*/false);
    if (!token) {
      fail(ErrorCode::kInvalidArgument, file.string(), ": added_tokens_decoder.", entry.key(),
           " must be an object with a content");
    }
    by_id[std::strtoll(entry.key().c_str(), nullptr, 10)] = std::move(*token);
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(by_id.size());
  for (auto& entry : by_id) tokens.push_back(std::move(entry.second));
  return tokens;
}

// added_tokens.json maps spellings to ids, and has no flags.
void prepend_legacy_tokens(const std::filesystem::path& file, ListedTokens& listed) {
  const json ids = read_optional_json_object(file);
  std::map<json, AddedToken> by_id;
  for (const auto& entry : ids.items()) {
    const bool special =
        std::ranges::count(listed.if_absent, entry.key(), &AddedToken::spelling) > 0;
    if (auto token = token_of(entry.key(), special)) by_id[entry.value()] = std::move(*token);
  }
  auto place = listed.if_absent.begin();
  for (auto& entry : by_id) place = listed.if_absent.insert(place, std::move(entry.second)) + 1;
}

auto flags_of(const AddedToken& token) {
  return std::tie(token.special, token.normalized, token.single_word, token.lstrip, token.rstrip);
}

}  // namespace

ListedTokens read_listed_tokens(const std::filesystem::path& model_folder) {
  const std::filesystem::path file = model_folder / "tokenizer_config.json";
  json config = read_optional_json_object(file);
  ListedTokens listed;
  if (config.contains("added_tokens_decoder")) {
    listed.replacing = read_decoder(config["added_tokens_decoder"], file);
    read_special_tokens(config, listed);
  } else {
    // The two older files count only beside a config from before added_tokens_decoder.
    config.update(read_optional_json_object(model_folder / "special_tokens_map.json"));
    read_special_tokens(config, listed);
    prepend_legacy_tokens(model_folder / "added_tokens.json", listed);
  }
  return listed;
}

void add_listed_tokens(const ListedTokens& listed, const Vocabulary& vocabulary,
                       const Normalizer& normalizer, std::vector<AddedToken>& tokens) {
  TokenId next_id = vocabulary.size();
  std::map<std::string, size_t> places;
  for (size_t place = 0; place < tokens.size(); ++place) {
    next_id = std::max(next_id, tokens[place].id + 1);
    places[tokens[place].spelling] = place;
  }
  const auto add = [&](AddedToken token, bool replaces) {
    const auto [entry, is_new] = places.try_emplace(token.spelling, tokens.size());
    if (!is_new && (!replaces || flags_of(token) == flags_of(tokens[entry->second]))) return;
    token.special |= std::ranges::count(listed.named, token.spelling) > 0;
    token.text = token.normalized ? normalizer.apply(token.spelling) : token.spelling;
    require(!token.text.empty(), "the added token \"", token.spelling,
            "\" is empty once normalised");
    if (is_new) {
      const TokenId* known = vocabulary.find(token.spelling);
      token.id = known != nullptr ? *known : next_id++;
      tokens.push_back(std::move(token));
    } else {
      AddedToken& old = tokens[entry->second];
      token.id = old.id;
      token.special |= old.special;  // Hugging Face never takes that back
      old = std::move(token);
    }
  };
  for (const AddedToken& token : listed.replacing) add(token, /*replaces=*/true);
  for (const AddedToken& token : listed.if_absent) add(token, /*replaces=*/false);
}

}  // namespace outrider
