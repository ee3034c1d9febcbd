#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "server/chat/conversation.h"
#include "server/text/tokenizer.h"

namespace outrider {

struct ChatOptions {
  std::string_view kwargs_json;  // an object of further variables for the template, or empty
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

// Turns a conversation into a prompt, as Transformers' apply_chat_template does. Any number of
// threads may use one at once. Failures throw kInvalidArgument.
class ChatTemplate {
 public:
  // The checkpoint's own template, if it has one. Errors name the file and the line.
  static std::optional<ChatTemplate> of_model(const std::filesystem::path& model_folder);

  // The template in `file`, with the checkpoint's special tokens.
  static ChatTemplate from_file(const std::filesystem::path& file,
                                const std::filesystem::path& model_folder);

  // Only the template can write a special token: in the client's strings, it stays text.
  std::vector<TokenId> encode(const Chat& chat, const ChatOptions& options,
                              const Tokenizer& tokenizer) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace outrider
