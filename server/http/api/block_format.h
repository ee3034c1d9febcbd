#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/http/api/endpoint.h"

namespace outrider {

// For APIs whose one reply is a list of blocks, each of which a stream opens, fills and closes.
class BlockFormat : public ReplyFormat {
 public:
  std::string events(const ChoiceDelta& delta) final;
  JsonTree whole(ReplyBacklog backlog) final;

 protected:
  enum class BlockKind : uint8_t { kReasoning, kText, kCall };

  struct Block {
    BlockKind kind = BlockKind::kText;
    std::string text;  // a call's arguments
    std::string call_id;
    std::string call_name;
  };

  // Sees each delta before its blocks are filled.
  virtual void note(const ChoiceDelta& /*delta*/) {}

  // These give events, and only a stream calls them. Those of a block are about blocks().back().
  virtual std::string start_reply() = 0;
  virtual std::string open_block() = 0;
  virtual std::string fill_block(std::string_view piece) = 0;
  virtual std::string close_block() = 0;

  // The reply so far.
  virtual JsonTree reply_object() const = 0;

  const std::vector<Block>& blocks() const { return blocks_; }
  bool is_streamed() const { return is_streamed_; }
  const Usage& usage() const { return usage_; }
  const std::optional<Summary>& summary() const { return summary_; }

 private:
  std::string add_stretch(const ReplyContent& content, ContentPlace begin, ContentPlace end);
  std::string add(const Block& piece);
  std::string close_if_open();

  std::vector<Block> blocks_;
  bool is_streamed_ = true;
  bool has_started_ = false;
  bool is_block_open_ = false;
  Usage usage_;
  std::optional<Summary> summary_;
};

}  // namespace outrider
