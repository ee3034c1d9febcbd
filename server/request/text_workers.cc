#include "server/request/text_workers.h"

#include "core/error.h"

namespace outrider {
namespace {

constexpr size_t kLongBytes = size_t{2} << 10;
constexpr size_t kHugeBytes = size_t{256} << 10;
constexpr size_t kMaxWaitingBytes = size_t{256} << 20;

}  // namespace

void TextWorkers::run(size_t bytes, std::function<void()> task) {
  if (bytes < kLongBytes) return task();
  if (waiting_bytes_.fetch_add(bytes) + bytes > kMaxWaitingBytes) {
    waiting_bytes_ -= bytes;
    fail(ErrorCode::kResourceExhausted, "too much text is waiting for the tokenizer");
  }
  (bytes < kHugeBytes ? long_texts_ : huge_texts_).post([this, bytes, task = std::move(task)] {
    task();
    waiting_bytes_ -= bytes;
  });
}

}  // namespace outrider
