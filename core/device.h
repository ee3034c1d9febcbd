#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace outrider {

enum class DeviceKind : uint8_t { kCpu, kCuda };

// Owns an allocation, together with the way to free it.
using Memory = std::unique_ptr<void, std::function<void(void*)>>;

struct MemoryInfo {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
};

// A point in a device's stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record() = 0;
  // Blocks until the work before the last record() is done. Any thread may call it.
  virtual void wait() = 0;
};

// Captured work. Every host value in it is frozen; only device memory differs between replays.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void replay() = 0;
};

// One processor with its memory and one in-order stream of work. One thread drives it.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceKind kind() const = 0;
  virtual std::string name() const = 0;
  virtual MemoryInfo memory() const = 0;

  // Zeroed and aligned to 256 bytes. Throws kResourceExhausted when memory runs out.
  virtual Memory allocate(size_t bytes) = 0;
  // Host memory that copy() can write without blocking.
  virtual Memory allocate_pinned(size_t bytes) = 0;

  // These two enqueue, and can be captured.
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  virtual void fill(void* destination, uint8_t byte, size_t bytes) = 0;

  // Enqueues a copy from any host memory, which the caller may reuse at once. Not capturable.
  virtual void upload(void* destination, const void* source, size_t bytes) = 0;
  // Waits for the stream, then reads device memory. For start-up and tests.
  void download(void* destination, const void* source, size_t bytes);

  virtual void synchronize() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  // Records what `enqueue` enqueues, without running it.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) = 0;
};

}  // namespace outrider
