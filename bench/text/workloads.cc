#include "bench/text/workloads.h"

#include <memory>

#include "core/error.h"
#include "core/hash.h"
#include "engine/draft/lookup_search.h"
#include "server/text/stop_matcher.h"
#include "server/text/tokenizer.h"

namespace outrider {
namespace {

constexpr int kTextBytes = 100'000;
constexpr int kContextTokens = 32'768;
constexpr int kStopStrings = 16;
constexpr size_t kBytesPerToken = 4;

constexpr std::string_view kProse =
    "The rider went ahead at 7:45, and reported what lay on the road.\nÜber die Brücke! 騎手。 ";

std::string repeated(std::string_view unit, int bytes) {
  std::string text;
  while (std::ssize(text) < bytes) text += unit;
  return text;
}

std::string random_letters(int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += "etaoinshrdlu"[mix_bits(i) % 12];
  return text;
}

std::string first_special_token(const Tokenizer& tokenizer) {
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_special(id)) return std::string(tokenizer.spelling(id));
  }
  fail(ErrorCode::kInvalidArgument, "the tokenizer has no special token");
}

// Pushes the text a token's worth at a time, as a reply does.
Workload::Work match_stops(const std::vector<std::string>& stops, const std::string& text) {
  return [=] {
    StopMatcher matcher(stops);
    for (size_t at = 0; at < text.size(); at += kBytesPerToken) {
      matcher.push(std::string_view(text).substr(at, kBytesPerToken));
    }
    ensure(!matcher.stopped(), "a stop string cut the workload short");
  };
}

// Runs of 'a' that a different last letter ends.
std::vector<std::string> near_misses(int bytes) {
  std::vector<std::string> stops(kStopStrings, std::string(bytes, 'a'));
  for (int i = 0; i < kStopStrings; ++i) stops[i].back() = static_cast<char>('A' + i);
  return stops;
}

// One step's search through a sequence, and through a prediction that is as long.
Workload::Work search_once(int length, int vocab_size) {
  std::vector<TokenId> tokens(length);
  for (int i = 0; i < length; ++i) tokens[i] = static_cast<TokenId>(mix_bits(i) % vocab_size);
  return [tokens, length]() mutable {
    const Decode decode{.slot = 0};
    const Prediction prediction{.length = length, .reply_start = length / 2};
    int32_t drafts = 1;
    uint64_t best_rank = 0;
    const DraftStep step{.sequences = 1,
                         .decodes = &decode,
                         .drafts = &drafts,
                         .table = {tokens.data(), &length, length}};
    SearchMatches{{step, &prediction, tokens.data(), &best_rank}, /*lanes=*/1}(0);
    ensure(best_rank != 0, "the search found nothing");
  };
}

}  // namespace

std::vector<Workload> tokenizer_workloads(const std::filesystem::path& tokenizer_json) {
  const auto tokenizer = std::make_shared<const Tokenizer>(tokenizer_json);
  const std::string special = first_special_token(*tokenizer);
  std::vector<Workload> workloads;
  const auto add = [&](std::string_view name, const std::function<Workload::Work(int)>& prepare) {
    workloads.push_back({concat(tokenizer_json.stem().string(), ": ", name), kTextBytes, prepare});
  };
  const auto encode = [tokenizer](const std::string& text) -> Workload::Work {
    return [=] { tokenizer->encode(text, false); };
  };
  const std::pair<const char*, std::string> units[] = {
      {"prose", std::string(kProse)},
      {"one repeated letter", "a"},
      {"all spaces", " "},
      {"spaces and line ends", " \n"},
      {"digits", "1234567890"},
      {"combining marks", "\u0301\u0323"},
      {"emoji", "🐎"},
      {"special tokens", special},
      {"special tokens less a byte", special.substr(0, special.size() - 1)}};
  for (const auto& [name, unit] : units) {
    add(name, [encode, unit = unit](int bytes) { return encode(repeated(unit, bytes)); });
  }
  add("letters without a space", [=](int bytes) { return encode(random_letters(bytes)); });
  add("spaces before a letter", [=](int bytes) { return encode(repeated(" ", bytes) + "x"); });
  add("decoding prose", [=](int bytes) -> Workload::Work {
    return [tokenizer, ids = tokenizer->encode(repeated(kProse, bytes), false)] {
      tokenizer->decode(ids, false);
    };
  });
  return workloads;
}

std::vector<Workload> stop_workloads() {
  return {{"16 stop strings: prose", kTextBytes,
           [](int bytes) { return match_stops(near_misses(8), repeated(kProse, bytes)); }},
          {"16 stop strings: near misses a hundredth as long as the text", kTextBytes,
           [](int bytes) { return match_stops(near_misses(bytes / 100), repeated("a", bytes)); }}};
}

std::vector<Workload> lookup_workloads() {
  return {{"lookup step: random tokens", kContextTokens,
           [](int tokens) { return search_once(tokens, 1000); }},
          {"lookup step: one repeated token", kContextTokens,
           [](int tokens) { return search_once(tokens, 1); }}};
}

}  // namespace outrider
