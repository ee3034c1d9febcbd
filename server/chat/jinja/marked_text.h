#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/chat/jinja/budget.h"
#include "server/text/tokenizer.h"

namespace outrider::jinja {

// Valid UTF-8 that remembers which of its bytes came from the client.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string trusted) : bytes_(std::move(trusted)) {}
  static MarkedText from_client(std::string text);

  std::string_view view() const { return bytes_; }
  // Sorted. None is empty, and no two touch.
  std::span<const ByteRange> client_ranges() const { return client_ranges_; }
  bool is_markup() const { return is_markup_; }  // see markup.h

 private:
  friend class TextBuilder;

  std::string bytes_;
  std::vector<ByteRange> client_ranges_;
  bool is_markup_ = false;
};

// Puts new text together at the budget's cost. A `part` is a view into its `source`.
class TextBuilder {
 public:
  explicit TextBuilder(Budget& budget) : budget_(budget) { budget.spend_bytes(kObjectBytes); }

  void append(std::string_view trusted);
  void append(const MarkedText& source) { append(source, source.view()); }
  void append(const MarkedText& source, std::string_view part);
  // Appends `spelling` with the mark of the first character of `part`.
  void append_respelled(const MarkedText& source, std::string_view part, std::string_view spelling);

  size_t size() const { return text_.bytes_.size(); }
  MarkedText finish() { return std::move(text_); }
  MarkedText finish_as_markup() {
    text_.is_markup_ = true;
    return finish();
  }

 private:
  void mark(ByteRange range);

  Budget& budget_;
  MarkedText text_;
};

MarkedText substring(const MarkedText& source, std::string_view part, Budget& budget);

}  // namespace outrider::jinja
