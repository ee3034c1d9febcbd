// The inside of a rank process.

#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include "core/backend.h"
#include "distributed/rank_process.h"
#include "engine/engine.h"
#include "engine/ranks/messages.h"
#include "engine/step/specs.h"
#include "engine/step/worker.h"

namespace outrider {
namespace {

// One thread launches steps, one waits for their results, and one shows that the process lives.
// None of them returns. The server ends a rank by killing it, which is also the one sure way out
// of a collective whose peer is lost.
class Rank {
 public:
  explicit Rank(RankLinks links)
      : control_(std::move(links.control)), peers_(std::move(links.peers)) {}

  [[noreturn]] void run(const EngineConfig& config) {
    const std::chrono::duration<double> pulse(std::min(config.rank_timeout_seconds / 8, 1.0));
    const std::jthread heart([&] { forever([&] { beat(pulse); }); });
    const std::jthread reporter([&] { forever([&] { report_oldest(); }); });
    guarded([&] { load(config); });
    forever([&] { launch_next(); });
  }

  ToRank receive() {
    try {
      return decode_to_rank(control_.receive_message());
    } catch (const Error&) {
      std::_Exit(1);  // the server is gone
    }
  }

 private:
  void load(const EngineConfig& config) {
    const bool on_gpu = config.device == DeviceKind::kCuda;
    device_ = make_device({.kind = config.device,
                           .gpu_index = on_gpu ? config.devices.at(peers_.rank) : 0,
                           .cpu_threads = config.cpu_threads});
    communicator_ = make_communicator(*device_, std::move(peers_), max_reduce_bytes(config));
    worker_ = std::make_unique<Worker>(*device_, *communicator_, config);
    send(Loaded{device_->name(), worker_->kv_pages_possible()});
    worker_->start(expect<Start>(receive()).kv_pages);
    send(Ready{config.speculation.adaptive ? worker_->measure_costs() : StepCosts{}});
  }

  void launch_next() {
    const StepReceipt& receipt = worker_->launch(expect<StepPlan>(receive()));
    const std::scoped_lock lock(receipts_mutex_);
    receipts_.push_back(&receipt);
    launched_.notify_one();
  }

  void report_oldest() {
    std::unique_lock lock(receipts_mutex_);
    launched_.wait(lock, [&] { return !receipts_.empty(); });
    const StepReceipt* receipt = receipts_.front();
    receipts_.pop_front();
    lock.unlock();
    send(receipt->collect());
  }

  void beat(std::chrono::duration<double> pulse) {
    send(Heartbeat{});
    std::this_thread::sleep_for(pulse);
  }

  void send(FromRank message) {
    const std::string bytes = encode_from_rank(std::move(message));
    const std::scoped_lock lock(send_mutex_);
    try {
      control_.send_message(bytes);
    } catch (const Error&) {
      std::_Exit(1);
    }
  }

  // After a failure the rank stays, so that its peers do not fail too and hide the cause.
  template <class Body>
  void guarded(const Body& body) {
    try {
      return body();
    } catch (const Error& error) {
      send(Failure{error.code(), error.what()});
    } catch (const std::exception& error) {
      send(Failure{ErrorCode::kInternal, error.what()});
    }
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }

  template <class Body>
  [[noreturn]] void forever(const Body& body) {
    while (true) guarded(body);
  }

  Socket control_;
  std::mutex send_mutex_;
  Peers peers_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Communicator> communicator_;
  std::unique_ptr<Worker> worker_;
  std::mutex receipts_mutex_;
  std::condition_variable launched_;
  std::deque<const StepReceipt*> receipts_;
};

}  // namespace

int run_rank(const std::vector<std::string>& arguments) {
  // A service manager signals every process at once, and the server needs its ranks to drain.
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGINT, SIG_IGN);
  Rank rank(join_ranks(arguments));
  rank.run(expect<EngineConfig>(rank.receive()));
}

}  // namespace outrider
