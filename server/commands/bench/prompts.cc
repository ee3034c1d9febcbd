#include "server/commands/bench/prompts.h"

#include <nlohmann/json.hpp>

#include "core/ascii.h"
#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "core/json_file.h"
#include "server/config/relaxed_json.h"

namespace outrider {
namespace {

using Json = nlohmann::json;

struct Line {
  int number = 0;
  std::string_view text;
};

// Those that are not blank, whichever system's line ends the text has.
std::vector<Line> lines_of(std::string_view text) {
  std::vector<Line> lines;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    if (line.find_first_not_of(" \t") != std::string_view::npos) lines.push_back({number, line});
    text.remove_prefix(line.size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return lines;
}

Json parse_or_discard(std::string_view text) {
  return Json::parse(to_strict_json(std::string(text)), nullptr, /*allow_exceptions=*/false);
}

void set_chat(const Json& messages, const std::string& place, v1::Chat& chat) {
  require(messages.is_array(), place, ": messages must be a list");
  for (const Json& entry : messages) {
    const auto text = [&](const char* key) {
      require(entry.contains(key) && entry[key].is_string(), place, ": a message's ", key,
              " must be a string");
      return entry[key].get<std::string>();
    };
    v1::ChatMessage& message = *chat.add_messages();
    message.set_role(text("role"));
    message.set_content(text("content"));
  }
}

// The keys are those of common data sets. "turns" is MT-Bench's, whose first turn stands alone.
const Json& prompt_in(const Json& entry, const std::string& place) {
  if (!entry.is_object()) return entry;
  for (const char* key : {"prompt", "text", "question"}) {
    if (entry.contains(key)) return entry[key];
  }
  require(entry.contains("turns") && entry["turns"].is_array() && !entry["turns"].empty(), place,
          ": expected one of the keys prompt, text, question, turns, messages and conversations");
  return entry["turns"].front();
}

// ShareGPT's conversations give their first human turn. As published, some have none, and some one
// that is longer than a small model's context; those are left out.
void add_conversation(const Json& turns, const std::string& place, Prompts& prompts) {
  constexpr size_t kMaxBytes = 4096;
  require(turns.is_array(), place, ": conversations must be a list");
  for (const Json& turn : turns) {
    require(turn.contains("from") && turn.contains("value") && turn["value"].is_string(), place,
            ": each of conversations needs a from and a value");
    if (turn["from"] != "human" && turn["from"] != "user") continue;
    const auto& text = turn["value"].get_ref<const std::string&>();
    if (!text.empty() && text.size() <= kMaxBytes) prompts.emplace_back().set_prompt(text);
    return;
  }
}

void add_entry(const Json& entry, const std::string& place, Prompts& prompts) {
  if (entry.contains("conversations"))
    return add_conversation(entry["conversations"], place, prompts);
  v1::GenerateRequest& request = prompts.emplace_back();
  if (entry.contains("messages"))
    return set_chat(entry["messages"], place, *request.mutable_chat());
  const Json& prompt = prompt_in(entry, place);
  if (prompt.is_string()) return request.set_prompt(prompt.get<std::string>());
  const auto is_id = [](const Json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX;
  };
  require(prompt.is_array() && std::all_of(prompt.begin(), prompt.end(), is_id), place,
          ": a prompt must be a string or a list of token ids");
  for (const Json& id : prompt) request.mutable_tokens()->add_ids(id.get<int32_t>());
}

// Broken JSON must not pass for lines of text.
bool is_meant_as_json(const std::filesystem::path& path, std::string_view first_line) {
  const std::string extension = to_lower_ascii(path.extension().string());
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json" ||
         first_line == "[" || first_line == "{" || parse_or_discard(first_line).is_object();
}

Prompts prompts_of_text(std::string_view text) {
  Prompts prompts;
  for (const Line& line : lines_of(text)) prompts.emplace_back().set_prompt(std::string(line.text));
  return prompts;
}

Prompts prompts_of_json_lines(const std::vector<Line>& lines, const std::string& name) {
  Prompts prompts;
  for (const Line& line : lines) {
    const std::string place = concat(name, ':', line.number);
    const Json entry = parse_or_discard(line.text);
    require(!entry.is_discarded(), place, ": neither this line nor the whole file is valid JSON");
    add_entry(entry, place, prompts);
  }
  return prompts;
}

// A list of numbers is one prompt's token ids.
Prompts prompts_of_json(const Json& whole, const std::string& name) {
  Prompts prompts;
  if (!whole.is_array() || (!whole.empty() && whole.front().is_number())) {
    add_entry(whole, name, prompts);
    return prompts;
  }
  for (size_t i = 0; i < whole.size(); ++i)
    add_entry(whole[i], concat(name, ", entry ", i + 1), prompts);
  return prompts;
}

Prompts parse_prompts(const std::string& text, const std::filesystem::path& path) {
  const std::string json = to_strict_json(text);
  const std::vector<Line> lines = lines_of(json);
  const std::string_view first_line = lines.empty() ? "" : lines.front().text;
  const bool is_json = is_meant_as_json(path, first_line);
  try {
    const Json whole = Json::parse(json);
    if (whole.is_structured()) return prompts_of_json(whole, path);
  } catch (const Json::exception& error) {
    const bool may_be_json_lines = lines.empty() || !parse_or_discard(first_line).is_discarded();
    require(!is_json || may_be_json_lines, path.string(), ": ", syntax_problem(error));
  }
  return is_json ? prompts_of_json_lines(lines, path) : prompts_of_text(text);
}

}  // namespace

Prompts read_prompts(const std::filesystem::path& path) {
  Prompts prompts = parse_prompts(read_text_file(path), path);
  require(!prompts.empty(), path.string(), " holds no prompt");
  return prompts;
}

void make_chat(v1::GenerateRequest& request) {
  if (!request.has_prompt()) return;
  v1::ChatMessage message;
  message.set_role("user");
  message.set_content(request.prompt());
  *request.mutable_chat()->add_messages() = message;
}

Prompts random_prompts(int count, int tokens, int vocab_size) {
  Prompts prompts(count);
  uint64_t counter = 0;
  for (v1::GenerateRequest& prompt : prompts) {
    for (int i = 0; i < tokens; ++i) {
      prompt.mutable_tokens()->add_ids(static_cast<int32_t>(mix_bits(counter++) % vocab_size));
    }
  }
  return prompts;
}

}  // namespace outrider
