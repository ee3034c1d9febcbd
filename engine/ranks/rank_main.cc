#include "engine/ranks/rank_main.h"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <thread>

#include "core/backend.h"
#include "distributed/rank_process.h"
#include "engine/grammar/compile_process.h"
#include "engine/ranks/handover.h"
#include "engine/ranks/messages.h"
#include "engine/step/specs.h"
#include "engine/step/worker.h"

namespace outrider {
namespace {

constexpr size_t kMaxCheckedBytes = size_t{4} << 20;

// The processor time of the thread that makes this, for any thread to read.
class ThreadClock {
 public:
  ThreadClock() { pthread_getcpuclockid(pthread_self(), &clock_); }

  uint64_t nanoseconds() const {
    timespec used{};
    clock_gettime(clock_, &used);
    return used.tv_sec * uint64_t{1'000'000'000} + used.tv_nsec;
  }

 private:
  clockid_t clock_{};
};

Connected check_connections(Device& device, Communicator& communicator,
                            const EngineConfig& config) {
  if (communicator.size() == 1) return {};
  const ModelSpec spec = target_spec(config);
  const size_t row_bytes = size_of(config.dtype) * spec.config.hidden_size;
  const size_t step_bytes = row_bytes * spec.max_rows;
  const auto time = [&](size_t bytes, int repeats) {
    return check_links(device, communicator, round_up<size_t>(bytes, 16), repeats);
  };
  const ReduceTime one_row = time(row_bytes, 20);
  const ReduceTime many_rows = time(std::min(step_bytes, kMaxCheckedBytes), 2);
  const double sums = 2.0 * spec.config.layer_count() + 1;  // the embedding's too
  return {one_row, many_rows,
          sums * many_rows.seconds * static_cast<double>(step_bytes) /
              static_cast<double>(many_rows.bytes)};
}

// One thread takes the server's messages, so that the server never waits for a busy rank. One
// launches steps, one waits for their results, one loads grammars, and one shows that the process
// lives. None of them returns. The server ends a rank by killing it, which is also the one sure way
// out of a collective whose peer is lost.
class Rank {
 public:
  explicit Rank(RankLinks links)
      : control_(std::move(links.control)), peers_(std::move(links.peers)) {}

  [[noreturn]] void run() {
    const std::jthread listener([&] { forever([&] { sort(receive()); }); });
    const auto config = expect<EngineConfig>(messages_.take());
    const std::jthread heart([&] { forever([&] { beat(config); }); });
    const std::jthread reporter([&] { forever([&] { report(*receipts_.take()); }); });
    guarded([&] { load(config); });
    const std::jthread loader([&] { forever([&] { stock(grammar_messages_.take()); }); });
    forever([&] { launch(expect<StepPlan>(messages_.take())); });
  }

 private:
  void load(const EngineConfig& config) {
    const bool on_gpu = config.device == DeviceKind::kCuda;
    device_ = make_device({.kind = config.device,
                           .gpu_index = on_gpu ? config.gpu_of(peers_.rank) : 0,
                           .cpu_threads = config.cpu_threads});
    communicator_ = make_communicator(*device_, std::move(peers_), max_reduce_bytes(config));
    send(check_connections(*device_, *communicator_, config));
    worker_ = std::make_unique<Worker>(*device_, *communicator_, config);
    has_worker_ = true;
    send(Loaded{device_->name(), worker_->cache_sizes_possible()});
    const auto start = expect<Start>(messages_.take());
    worker_->start(start.sizes, start.default_stages);
    send(Ready{config.speculation.adaptive ? worker_->measure_costs() : StepCosts{}});
  }

  void sort(ToRank message) {
    const bool is_for_loader = std::holds_alternative<Vocabulary>(message) ||
                               std::holds_alternative<GrammarPiece>(message) ||
                               std::holds_alternative<DropGrammars>(message);
    (is_for_loader ? grammar_messages_ : messages_).put(std::move(message));
  }

  void stock(ToRank message) {
    GrammarStore& store = worker_->grammars();
    if (const auto* vocabulary = std::get_if<Vocabulary>(&message)) {
      store.set_vocabulary(*vocabulary);
    } else if (const auto* unused = std::get_if<DropGrammars>(&message)) {
      for (const GrammarId id : unused->ids) store.drop(id);
    } else {
      assemble(expect<GrammarPiece>(std::move(message)));
    }
  }

  void assemble(GrammarPiece piece) {
    grammar_so_far_ += piece.image.serialized;
    if (!piece.is_last) return;
    piece.image.serialized = std::exchange(grammar_so_far_, {});
    GrammarLoaded answer{piece.id};
    try {
      worker_->grammars().load(piece.id, piece.image);
    } catch (const std::exception& error) {
      answer.failure = concat("a rank cannot load the grammar: ", error.what());
    }
    send(std::move(answer));
  }

  // The count also orders the reading of a receipt before its reuse.
  void launch(const StepPlan& plan) {
    ensure(++steps_in_flight_ <= kMaxStepsInFlight, "step ", plan.number, " came too early");
    receipts_.put(&worker_->launch(plan));
  }

  void report(const StepReceipt& receipt) {
    StepResult result = receipt.collect();
    --steps_in_flight_;
    send(std::move(result));
  }

  // On the CPU the launching thread computes, and sleeps when it waits. On a GPU it may spin while
  // it waits, so only a finished step or a grammar's masks show progress there.
  void beat(const EngineConfig& config) {
    const uint64_t masked = has_worker_ ? worker_->sequences_masked() : 0;
    send(Heartbeat{config.device == DeviceKind::kCpu ? launcher_clock_.nanoseconds() : masked});
    const std::chrono::duration<double> pulse(std::min(config.rank_timeout_seconds / 8, 1.0));
    std::this_thread::sleep_for(pulse);
  }

  ToRank receive() {
    try {
      return decode_to_rank(control_.receive_message());
    } catch (const Error&) {
      std::_Exit(1);  // the server is gone
    }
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
  std::atomic<bool> has_worker_ = false;
  const ThreadClock launcher_clock_;
  Handover<ToRank> messages_;
  Handover<ToRank> grammar_messages_;
  std::string grammar_so_far_;
  Handover<const StepReceipt*> receipts_;
  std::atomic<int> steps_in_flight_ = 0;
};

}  // namespace

int run_rank(const std::vector<std::string>& arguments) {
  // A service manager signals every process at once, and the server needs its ranks to drain.
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGINT, SIG_IGN);
  if (!arguments.empty() && arguments.front() == kCompileArgument) {
    return run_compile_process({arguments.begin() + 1, arguments.end()});
  }
  Rank(join_ranks(arguments)).run();
}

}  // namespace outrider
