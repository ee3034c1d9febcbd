#include "server/chat/chat_template.h"

#include <map>

#include "core/files.h"
#include "server/chat/jinja/json_reader.h"
#include "server/chat/jinja/parser.h"
#include "server/chat/jinja/renderer.h"
#include "server/chat/jinja/strings.h"
#include "server/chat/template_files.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

using jinja::MarkedText;

// Transformers' way to find the end of the last message in whatever the template makes of it.
constexpr std::string_view kContinuationTag = "CONTINUE_FINAL_MESSAGE_TAG ";

// Some templates spell a special token as '<|' + role + '|>', so the usual roles are trusted.
MarkedText mark_role(const std::string& role) {
  for (const char* usual : {"system", "developer", "user", "assistant", "tool", "ipython"}) {
    if (role == usual) return MarkedText(role);
  }
  return MarkedText::from_client(role);
}

jinja::List message_values(const Chat& chat, bool continue_final_message) {
  const jinja::Value role_key = "role";
  const jinja::Value content_key = "content";
  jinja::List messages;
  for (const ChatMessage& message : chat) {
    require_utf8(message.role, "a role in messages");
    require_utf8(message.content, "a content in messages");
    std::string content = message.content;
    if (continue_final_message && &message == &chat.back()) content += kContinuationTag;
    jinja::Dict fields;
    fields.set(role_key, mark_role(message.role));
    fields.set(content_key, MarkedText::from_client(std::move(content)));
    messages.items.emplace_back(std::move(fields));
  }
  return messages;
}

void add_kwargs(std::string_view json, jinja::Dict& variables) {
  if (json.empty()) return;
  const jinja::Value kwargs = jinja::read_client_json(json, "chat_template_kwargs");
  require(kwargs.is(jinja::Value::Kind::kDict), "chat_template_kwargs must be a JSON object");
  for (const std::string_view reserved :
       {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}) {
    require(!kwargs.dict().find(reserved), "chat_template_kwargs cannot set ", reserved);
  }
  for (const auto& [name, value] : kwargs.dict().entries()) variables.set(name, value);
}

// Cuts the prompt where the content of the last message ends.
MarkedText leave_open(const MarkedText& prompt, std::string_view content) {
  using jinja::Ends;
  const std::string_view text = prompt.view();
  const size_t end = text.rfind(jinja::strip_space(kContinuationTag, Ends::kRight));
  require(end != text.npos &&
              jinja::find_text(text, jinja::strip_space(content, Ends::kBoth)) != text.npos,
          "continue_final_message is set, but the chat template does not keep the last message");
  const std::string_view open = text.substr(0, end);
  const bool template_trims = !text.substr(end).starts_with(kContinuationTag);
  jinja::Budget budget;
  return substring(prompt, template_trims ? jinja::strip_space(open, Ends::kRight) : open, budget);
}

}  // namespace

struct ChatTemplate::Parts {
  Parts(const TemplateSource& source, const std::filesystem::path& model_folder) {
    try {
      statements = jinja::parse_template(source.text);
    } catch (const Error& error) {
      fail(error.code(), source.origin, ": ", error.what());
    }
    for (const auto& [name, text] : read_special_tokens(model_folder)) {
      constants.set(MarkedText(name), MarkedText(text));
    }
    constants.set("tools", nullptr);
    constants.set("documents", nullptr);
  }

  MarkedText render(const Chat& chat, const ChatOptions& options) const {
    jinja::Dict variables = constants;
    add_kwargs(options.kwargs_json, variables);
    variables.set("messages", message_values(chat, options.continue_final_message));
    variables.set("add_generation_prompt", options.add_generation_prompt);
    try {
      return jinja::render_template(statements, variables);
    } catch (const Error& error) {
      fail(error.code(), "the chat template refuses these messages: ", error.what());
    }
  }

  jinja::Statements statements;
  jinja::Dict constants;
};

std::optional<ChatTemplate> ChatTemplate::of_model(const std::filesystem::path& model_folder) {
  const std::optional<TemplateSource> source = read_model_template(model_folder);
  if (!source) return std::nullopt;
  return ChatTemplate(std::make_shared<const Parts>(*source, model_folder));
}

ChatTemplate ChatTemplate::from_file(const std::filesystem::path& file,
                                     const std::filesystem::path& model_folder) {
  const TemplateSource source{read_text_file(file), file.string()};
  return ChatTemplate(std::make_shared<const Parts>(source, model_folder));
}

std::vector<TokenId> ChatTemplate::encode(const Chat& chat, const ChatOptions& options,
                                          const Tokenizer& tokenizer) const {
  require(!chat.empty(), "chat needs at least one entry in messages");
  require(!options.add_generation_prompt || !options.continue_final_message,
          "add_generation_prompt and continue_final_message cannot both be true");
  MarkedText prompt = parts_->render(chat, options);
  if (options.continue_final_message) prompt = leave_open(prompt, chat.back().content);
  return tokenizer.encode(prompt.view(), /*add_special_tokens=*/false, prompt.client_ranges());
}

}  // namespace outrider
