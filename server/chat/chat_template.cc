#include "server/chat/chat_template.h"

#include "core/files.h"
#include "server/chat/format_probe.h"
#include "server/chat/jinja/parser.h"
#include "server/chat/jinja/renderer.h"
#include "server/chat/jinja/strings.h"
#include "server/chat/template_files.h"
#include "server/chat/template_variables.h"
#include "server/reply/marker_search.h"

namespace outrider {
namespace {

using jinja::MarkedText;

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

// A marker in an earlier message says nothing, so only the end of the prompt counts, or the message
// that the reply continues.
ReasoningStart find_reasoning_start(std::string_view prompt, std::string_view continued,
                                    const ChatFormat& chat_format) {
  if (chat_format.is_harmony) {
    const bool is_in_message = !continued.empty() || prompt.ends_with(harmony::kMessage);
    return is_in_message ? ReasoningStart::kClosed : ReasoningStart::kMayOpen;
  }
  if (chat_format.reasoning == nullptr) return ReasoningStart::kClosed;
  const ReasoningFormat& format = *chat_format.reasoning;
  if (continued = trim_blanks(continued); !continued.empty()) {
    const bool is_open =
        continued.starts_with(format.open) && continued.find(format.close) == continued.npos;
    return is_open ? ReasoningStart::kOpen : ReasoningStart::kClosed;
  }
  prompt = trim_blanks(prompt);
  if (prompt.ends_with(concat(format.open, trim_blanks(format.label))))
    return ReasoningStart::kOpen;
  return prompt.ends_with(format.close) ? ReasoningStart::kClosed : ReasoningStart::kMayOpen;
}

}  // namespace

struct ChatTemplate::Parts {
  Parts(const TemplateSource& source, const std::filesystem::path& model_folder,
        const ChatSettings& settings) {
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
    add_kwargs(settings.default_chat_template_kwargs, "default_chat_template_kwargs", constants);
    format = probe_format(std::bind_front(&Parts::try_render, this), source.text, settings);
  }

  MarkedText render(const Chat& chat, const ChatOptions& options) const {
    jinja::Dict variables = constants;
    add_request_variables(chat, options, format, variables);
    try {
      return jinja::render_template(statements, variables);
    } catch (const Error& error) {
      fail(error.code(), "the chat template refuses these messages: ", error.what());
    }
  }

  std::optional<std::string> try_render(const Chat& chat, const ChatOptions& options) const {
    try {
      return std::string(render(chat, options).view());
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  jinja::Statements statements;
  jinja::Dict constants;
  ChatFormat format;
};

std::optional<ChatTemplate> ChatTemplate::of_model(const std::filesystem::path& model_folder,
                                                   const ChatSettings& settings) {
  const std::optional<TemplateSource> source = read_model_template(model_folder);
  if (!source) return std::nullopt;
  return ChatTemplate(std::make_shared<const Parts>(*source, model_folder, settings));
}

ChatTemplate ChatTemplate::from_file(const std::filesystem::path& file,
                                     const std::filesystem::path& model_folder,
                                     const ChatSettings& settings) {
  const TemplateSource source{read_text_file(file), file.string()};
  return ChatTemplate(std::make_shared<const Parts>(source, model_folder, settings));
}

const ChatFormat& ChatTemplate::format() const { return parts_->format; }

ChatPrompt ChatTemplate::encode(const Chat& chat, const ChatOptions& options,
                                const Tokenizer& tokenizer) const {
  require(!chat.empty(), "chat needs at least one entry in messages");
  require(!options.add_generation_prompt || !options.continue_final_message,
          "add_generation_prompt and continue_final_message cannot both be true");
  MarkedText text = parts_->render(chat, options);
  std::string_view continued;
  if (options.continue_final_message) {
    continued = chat.back().content;
    text = leave_open(text, continued);
  }
  return {tokenizer.encode(text.view(), /*add_special_tokens=*/false, text.client_ranges(),
                           options.max_tokens),
          find_reasoning_start(text.view(), continued, format())};
}

}  // namespace outrider
