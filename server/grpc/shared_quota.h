#pragma once

#include <grpcpp/resource_quota.h>

#include <algorithm>
#include <cstddef>
#include <mutex>

#include "server/request/limits.h"

namespace outrider {

// gRPC's part of the limit on arriving requests: what HTTP leaves. gRPC does not tell how much of
// its quota it uses, so it is the one that gives way. Any thread may call it.
class SharedQuota {
 public:
  SharedQuota() { quota_.Resize(kMaxArrivingBytes); }

  const grpc::ResourceQuota& quota() const { return quota_; }

  void count_http_bytes(ptrdiff_t change) {
    const std::lock_guard lock(mutex_);
    const size_t before = bytes_left();
    http_bytes_ += change;
    if (bytes_left() != before) quota_.Resize(bytes_left());
  }

 private:
  static constexpr size_t kStepBytes = size_t{1} << 20;  // so that few reads cost a resizing

  size_t bytes_left() const {
    return kMaxArrivingBytes -
           std::min(http_bytes_ / kStepBytes * kStepBytes, kMaxArrivingHttpBytes);
  }

  std::mutex mutex_;
  grpc::ResourceQuota quota_;
  size_t http_bytes_ = 0;
};

}  // namespace outrider
