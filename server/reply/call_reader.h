#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/reply/formats.h"
#include "server/reply/marker_search.h"
#include "server/reply/tools.h"

namespace outrider {

// Nothing, unless the arguments are an object, the text of one, or null.
std::optional<ToolCall> make_call(std::string name, const JsonTree& arguments);

// Reads what follows the marker that opens a tool call, a byte at a time and in linear time. It
// follows strings and XML's parameters, so a closing marker inside an argument ends nothing.
class CallReader {
 public:
  enum class Progress : uint8_t {
    kGoesOn,
    kEnded,   // with this byte
    kBroken,  // no call has this byte here, and it was not taken
  };

  CallReader(const ToolFormat& format, MarkerCodes& codes);

  Progress push(char byte);

  // The calls in the bytes so far, without ids; none if one is malformed or unfinished. Only the
  // closing marker may be missing. A call that had no opening marker must name one of the tools.
  std::vector<ToolCall> calls(std::span<const ParsedTool> tools, bool had_open) const;

  // Returns the bytes so far, and starts afresh.
  std::string take();

 private:
  enum class Phase : uint8_t { kHead, kPayload, kString, kEscape, kParameter, kTail };

  Progress advance(char byte);
  Progress advance_json(char byte);
  Progress advance_xml();
  Progress advance_gemma();
  Progress advance_tail(char byte);
  std::string name_in_head() const;

  const ToolFormat* format_;
  std::string close_;
  std::string name_end_;
  std::string id_start_;
  std::string open_;
  std::string quote_;

  std::string bytes_;
  Phase phase_ = Phase::kHead;
  size_t payload_begin_ = 0;
  size_t payload_end_ = 0;
  size_t depth_ = 0;
  size_t closed_bytes_ = 0;  // of close_
};

}  // namespace outrider
