#include "server/chat/jinja/marked_text.h"

#include <algorithm>

namespace outrider::jinja {
namespace {

size_t offset_in(const MarkedText& source, std::string_view part) {
  return part.data() - source.view().data();
}

std::span<const ByteRange> ranges_ending_after(const MarkedText& source, size_t offset) {
  const std::span<const ByteRange> all = source.client_ranges();
  const auto has_ended = [offset](const ByteRange& range) { return range.end <= offset; };
  return {std::partition_point(all.begin(), all.end(), has_ended), all.end()};
}

}  // namespace

MarkedText MarkedText::from_client(std::string text) {
  MarkedText marked(std::move(text));
  const size_t size = marked.bytes_.size();
  if (size > 0) marked.client_ranges_.push_back({0, size});
  return marked;
}

void TextBuilder::append(std::string_view trusted) {
  budget_.spend_bytes(trusted.size());
  text_.bytes_ += trusted;
}

void TextBuilder::append(const MarkedText& source, std::string_view part) {
  if (part.empty()) return;
  const size_t begin = offset_in(source, part);
  const size_t end = begin + part.size();
  const size_t base = size();
  append(part);
  for (const ByteRange& range : ranges_ending_after(source, begin)) {
    if (range.begin >= end) break;
    mark({base + std::max(range.begin, begin) - begin, base + std::min(range.end, end) - begin});
  }
}

void TextBuilder::append_respelled(const MarkedText& source, std::string_view part,
                                   std::string_view spelling) {
  const size_t begin = size();
  append(spelling);
  const size_t offset = offset_in(source, part);
  const std::span<const ByteRange> ranges = ranges_ending_after(source, offset);
  if (!ranges.empty() && ranges.front().begin <= offset) {
    mark({begin, size()});
  }
}

void TextBuilder::mark(ByteRange range) {
  std::vector<ByteRange>& ranges = text_.client_ranges_;
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    budget_.spend_bytes(sizeof(ByteRange));
    ranges.push_back(range);
  }
}

MarkedText substring(const MarkedText& source, std::string_view part, Budget& budget) {
  TextBuilder text(budget);
  text.append(source, part);
  return text.finish();
}

}  // namespace outrider::jinja
