#pragma once

#include <array>
#include <string_view>

// Harmony, the format of gpt-oss. A reply is a row of messages, each with a header:
//
//   <|channel|>analysis<|message|>THOUGHT<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.N <|constrain|>json<|message|>{…}<|call|>
//
// or, in place of the call, <|start|>assistant<|channel|>final<|message|>ANSWER<|return|>. The
// prompt holds the first message's start and role. A recipient may also come before the channel.

namespace outrider::harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";
inline constexpr std::array kMarkers = {kStart, kChannel, kConstrain, kMessage,
                                        kEnd,   kCall,    kReturn};

inline constexpr std::string_view kAssistant = "assistant";
inline constexpr std::string_view kAnalysis = "analysis";      // reasoning
inline constexpr std::string_view kCommentary = "commentary";  // calls, and text before them
inline constexpr std::string_view kFinal = "final";
inline constexpr std::string_view kTo = "to=";
inline constexpr std::string_view kFunctions = "functions.";

// The template takes any word for reasoning_effort, but the model knows only these.
inline constexpr std::array<std::string_view, 3> kEfforts = {"low", "medium", "high"};

// From the end of one message to the header of the next.
inline constexpr std::string_view kNextMessage = "<|end|><|start|>assistant";

}  // namespace outrider::harmony
