#pragma once

#include <grpcpp/support/server_callback.h>

#include <deque>
#include <mutex>
#include <optional>

namespace outrider {

// A server stream that any thread can write to without waiting for the client. gRPC takes one
// write at a time; what arrives meanwhile is queued. It deletes itself when the call is over, so a
// subclass's destructor must wait for any thread that may be writing.
template <class Message>
class StreamWriter : public grpc::ServerWriteReactor<Message> {
 public:
  // Adds `next` to a message that is still queued, or returns false to have it queued by itself.
  using Merge = bool (*)(Message& queued, Message& next);

  explicit StreamWriter(Merge merge = nullptr) : merge_(merge) {}

  void write(Message message) {
    const std::lock_guard lock(mutex_);
    if (status_) return;
    const bool is_merged = merge_ != nullptr && !queue_.empty() && merge_(queue_.back(), message);
    if (!is_merged) queue_.push_back(std::move(message));
    advance();
  }

  // Ends the call after the queued messages. The first status stands.
  void finish(const grpc::Status& status) {
    const std::lock_guard lock(mutex_);
    if (!status_) status_ = status;
    advance();
  }

  void OnCancel() override { finish(grpc::Status::CANCELLED); }

 private:
  // A message, with all that was merged into it, is no longer held.
  virtual void on_written(const Message& /*message*/) {}

  void OnWriteDone(bool ok) override {
    on_written(in_flight_);
    const std::lock_guard lock(mutex_);
    busy_ = false;
    if (!ok) {
      queue_.clear();
      status_ = grpc::Status::CANCELLED;
    }
    advance();
  }

  void OnDone() override { delete this; }

  void advance() {
    if (busy_) return;
    if (!queue_.empty()) {
      busy_ = true;
      in_flight_ = std::move(queue_.front());
      queue_.pop_front();
      this->StartWrite(&in_flight_);
    } else if (status_) {
      busy_ = true;
      this->Finish(*status_);
    }
  }

  Merge merge_;
  std::mutex mutex_;
  std::deque<Message> queue_;
  Message in_flight_;
  std::optional<grpc::Status> status_;
  bool busy_ = false;  // a write is in flight, or the call has been finished
};

template <class Message>
class RefusedStream final : public StreamWriter<Message> {
 public:
  explicit RefusedStream(const grpc::Status& status) { this->finish(status); }
};

}  // namespace outrider
