#include "server/text/pre_tokenizer.h"

#include <cstdint>
#include <string>

#include "server/text/byte_level.h"
#include "server/text/pattern.h"
#include "server/text/sentencepiece.h"
#include "server/text/stage.h"

namespace outrider {
namespace {

using Emit = PreTokenizer::Emit;
using Step = PreTokenizer::Step;
using Word = PreTokenizer::Word;

constexpr size_t kMaxSteps = 64;  // splitting recurses once for each

constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Digits goes by Unicode 17, which added these two ranges.
constexpr std::string_view kDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

// What becomes of a delimiter.
enum class Behavior : uint8_t {
  kRemoved,
  kIsolated,
  kMergedWithPrevious,
  kMergedWithNext,
  kContiguous
};

Behavior read_behavior(const JsonNode& node) {
  const std::string_view name = node.string();
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  node.reject_as_unsupported();
}

// Whether two neighbouring parts belong to one word.
bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious: return !left_is_delimiter && right_is_delimiter;
    case Behavior::kMergedWithNext: return left_is_delimiter && !right_is_delimiter;
    case Behavior::kContiguous: return left_is_delimiter == right_is_delimiter;
    default: return false;
  }
}

// The delimiters are the pattern's matches or, inverted, the stretches between them.
Step split_step(const Pattern& pattern, Behavior behavior, bool invert = false) {
  return [=](Word whole, const Emit& emit) {
    std::string_view word = whole.text.substr(0, 0);
    const auto emit_word = [&] {
      emit({word, whole.is_first && word.data() == whole.text.data()});
    };
    bool after_delimiter = false;
    pattern.partition(whole.text, [&](std::string_view part, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if (joins(behavior, after_delimiter, is_delimiter)) {
        word = {word.data(), word.size() + part.size()};
      } else {
        emit_word();
        word = is_delimiter && behavior == Behavior::kRemoved ? std::string_view() : part;
      }
      after_delimiter = is_delimiter;
    });
    emit_word();
  };
}

void append_byte_level_steps(const JsonNode& node, std::vector<Step>& steps) {
  if (node["add_prefix_space"].flag()) {
    steps.emplace_back([](Word word, const Emit& emit) {
      emit({std::string(word.text.starts_with(' ') ? "" : " ").append(word.text), word.is_first});
    });
  }
  if (node["use_regex"].flag_or(true)) {
    steps.push_back(split_step(Pattern::regex(kByteLevelWords), Behavior::kIsolated));
  }
  steps.emplace_back([](Word word, const Emit& emit) {
    emit({spell_bytes(word.text), word.is_first});
  });
}

void append_metaspace_steps(const Metaspace& metaspace, std::vector<Step>& steps) {
  steps.emplace_back([metaspace](Word word, const Emit& emit) {
    using enum Metaspace::Prepend;
    std::string text = replace_all(word.text, " ", metaspace.replacement);
    const bool prepends =
        metaspace.prepend == kAlways || (metaspace.prepend == kFirst && word.is_first);
    if (prepends && !text.starts_with(metaspace.replacement)) text.insert(0, metaspace.replacement);
    emit({text, word.is_first});
  });
  if (metaspace.split) {
    steps.push_back(split_step(Pattern::literal(metaspace.replacement), Behavior::kMergedWithNext));
  }
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonNode& node) {
  for (const JsonNode& step : steps_of(node, "pretokenizers")) {
    const std::string_view type = step["type"].string();
    if (type == "ByteLevel") {
      step.check(!is_byte_level_, "is a second ByteLevel step, which is not supported");
      is_byte_level_ = true;
      append_byte_level_steps(step, steps_);
    } else if (type == "Metaspace") {
      append_metaspace_steps(read_metaspace(step), steps_);
    } else if (type == "Split") {
      steps_.push_back(split_step(Pattern::read(step["pattern"]), read_behavior(step["behavior"]),
                                  step["invert"].flag_or(false)));
    } else if (type == "Digits") {
      const bool individual = step["individual_digits"].flag();
      steps_.push_back(split_step(Pattern::regex(kDigit),
                                  individual ? Behavior::kIsolated : Behavior::kContiguous));
    } else {
      step["type"].reject_as_unsupported();
    }
  }
  node.check(steps_.size() <= kMaxSteps, "has too many steps");
}

void PreTokenizer::split_from(size_t step, Word whole, const Emit& emit) const {
  if (whole.text.empty()) return;
  if (step == steps_.size()) return emit(whole);
  steps_[step](whole, [&](Word word) { split_from(step + 1, word, emit); });
}

}  // namespace outrider
