#include "server/reply/formats.h"

namespace outrider {
namespace {

constexpr std::array kToolFormats = {
    // Qwen2.5, Qwen3 and SmolLM3.
    ToolFormat{.names = {"hermes"},
               .open = "<tool_call>",
               .close = "</tool_call>",
               .padding = "\n",
               .separator = "\n",
               .template_cue = "<tool_call>"},
    // Qwen3-Coder, and Qwen3.5 and later.
    ToolFormat{.names = {"qwen3_xml", "qwen3_coder"},
               .payload = CallPayload::kXml,
               .open = "<tool_call>",
               .close = "</tool_call>",
               .padding = "\n",
               .separator = "\n"},
    ToolFormat{.names = {"llama3_json"},
               .other_open = "<|python_tag|>",
               .arguments_key = "parameters",
               .may_lack_open = true,
               .has_single_call = true},
    ToolFormat{.names = {"mistral"},
               .payload = CallPayload::kNameThenJson,
               .open = "[TOOL_CALLS]",
               .name_end = "[ARGS]",
               .id_start = "[CALL_ID]",
               .has_short_ids = true},
    // Mistral before version 11 of its tokenizer.
    ToolFormat{.names = {"mistral"},
               .payload = CallPayload::kJsonList,
               .open = "[TOOL_CALLS]",
               .has_short_ids = true},
    // Granite 3.
    ToolFormat{.names = {"granite"},
               .payload = CallPayload::kJsonList,
               .open = "<|tool_call|>",
               .other_open = "<tool_call>",
               .may_lack_open = true,
               .template_cue = "<|tool_call|>"},
    ToolFormat{.names = {"gemma4"},
               .payload = CallPayload::kGemma,
               .open = "<|tool_call>",
               .close = "<tool_call|>"},
    // gpt-oss.
    ToolFormat{.names = {"openai"},
               .payload = CallPayload::kHarmony,
               .open = harmony::kStart,
               .has_single_call = true},
};

constexpr std::array kReasoningFormats = {
    ReasoningFormat{.names = {"qwen3", "deepseek_r1"}, .open = "<think>", .close = "</think>"},
    ReasoningFormat{.names = {"mistral"}, .open = "[THINK]", .close = "[/THINK]"},
    ReasoningFormat{
        .names = {"gemma4"}, .open = "<|channel>", .close = "<channel|>", .label = "thought\n"},
    ReasoningFormat{.names = {"openai_gptoss"}, .open = harmony::kChannel, .close = harmony::kEnd},
};

}  // namespace

std::span<const ToolFormat> tool_formats() { return kToolFormats; }
std::span<const ReasoningFormat> reasoning_formats() { return kReasoningFormats; }

}  // namespace outrider
