#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "server/chat/chat_format.h"
#include "server/chat/conversation.h"
#include "server/reply/syntax.h"
#include "server/text/tokenizer.h"

namespace outrider {

// From the least to the most.
inline constexpr std::array<std::string_view, 7> kReasoningEfforts = {
    "none", "minimal", "low", "medium", "high", "xhigh", "max"};

struct ChatOptions {
  std::string_view kwargs_json;  // an object of further variables for the template, or empty
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  std::span<const ParsedTool> tools;
  std::string_view reasoning_effort;
  bool folds_system_messages = false;  // for APIs whose clients put them anywhere
  size_t max_tokens = SIZE_MAX;        // as in Tokenizer::encode
};

struct ChatPrompt {
  std::vector<TokenId> tokens;
  ReasoningStart reasoning_start = ReasoningStart::kClosed;
};

// Turns a conversation into a prompt, as Transformers' apply_chat_template does. Any number of
// threads may use one at once. Failures throw kInvalidArgument.
class ChatTemplate {
 public:
  // The checkpoint's own template, if it has one. Errors name the file and the line.
  static std::optional<ChatTemplate> of_model(const std::filesystem::path& model_folder,
                                              const ChatSettings& settings = {});

  // The template in `file`, with the checkpoint's special tokens.
  static ChatTemplate from_file(const std::filesystem::path& file,
                                const std::filesystem::path& model_folder,
                                const ChatSettings& settings = {});

  const ChatFormat& format() const;

  // Only the template can write a special token: in the client's strings, it stays text.
  ChatPrompt encode(const Chat& chat, const ChatOptions& options, const Tokenizer& tokenizer) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace outrider
