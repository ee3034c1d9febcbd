#include "engine/checkpoint/uploader.h"

#include <algorithm>
#include <cstring>
#include <exception>

#include "core/cpu/host_limits.h"

namespace outrider {
namespace {

constexpr size_t kBlockBytes = size_t{16} << 20;
constexpr size_t kMinSharedBytes = size_t{128} << 10;
constexpr int kMaxThreads = 32;

}  // namespace

void Uploader::upload(const Pieces& pieces, const std::function<void(int, std::byte*)>& convert) {
  if (pieces.bytes == 0) return;
  const int block_pieces = static_cast<int>(std::max<size_t>(1, kBlockBytes / pieces.pitch));
  for (int first = 0; first < pieces.count; first += block_pieces) {
    const int count = std::min(block_pieces, pieces.count - first);
    block_.resize(std::max(block_.size(), count * pieces.pitch));
    const bool is_shared = count * pieces.bytes >= kMinSharedBytes;
    if (is_shared && !pool_) pool_.emplace(std::min(available_cores(), kMaxThreads));
    // Each thread takes a run of pieces, since in a transposed tensor neighbours share cache lines.
    const int runs = is_shared ? std::min(count, 2 * pool_->threads()) : 1;
    std::vector<std::exception_ptr> errors(runs);
    const auto convert_run = [&](int run) {
      try {
        for (int i = count * run / runs; i < count * (run + 1) / runs; ++i) {
          std::byte* piece = block_.data() + i * pieces.pitch;
          convert(first + i, piece);
          std::memset(piece + pieces.bytes, 0, pieces.pitch - pieces.bytes);
        }
      } catch (...) {
        errors[run] = std::current_exception();
      }
    };
    is_shared ? pool_->parallel_for(runs, convert_run) : convert_run(0);
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
    device_.upload(static_cast<std::byte*>(pieces.destination) + first * pieces.pitch,
                   block_.data(), (count - 1) * pieces.pitch + pieces.bytes);
  }
}

}  // namespace outrider
