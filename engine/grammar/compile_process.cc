#include "engine/grammar/compile_process.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "core/hash.h"
#include "distributed/rank_process.h"
#include "distributed/wire.h"
#include "engine/grammar/compile.h"
#include "engine/grammar/matcher.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kWatchInterval(5);
constexpr std::chrono::seconds kReapPatience(2);
// The process yields to the server and its ranks, so on a busy host it takes longer than its limit.
constexpr int kCompileNiceness = 5;
constexpr std::chrono::seconds kExtraWallTime(50);
constexpr int kTrialTokens = 16;

using CompileAnswer = std::variant<GrammarImage, std::string>;  // or why there is none

size_t resident_bytes(pid_t pid) {
  size_t all_pages = 0;
  size_t resident_pages = 0;
  std::ifstream(concat("/proc/", pid, "/statm")) >> all_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

// Returns once the process has answered or ended.
void watch(RankProcess& process, const GrammarLimits& limits,
           const std::function<bool()>& cancelled) {
  const auto deadline = std::chrono::steady_clock::now() + kExtraWallTime +
                        std::chrono::duration<double>(limits.cpu_seconds);
  pollfd answer{.fd = process.control().descriptor(), .events = POLLIN};
  while (poll(&answer, 1, static_cast<int>(kWatchInterval.count())) <= 0) {
    require(resident_bytes(process.pid()) <= limits.memory_bytes, "the grammar needs more than ",
            limits.memory_bytes >> 20, " MiB to compile");
    if (cancelled && cancelled()) fail(ErrorCode::kUnavailable, "compiling was cancelled");
    if (std::chrono::steady_clock::now() > deadline) {
      fail(ErrorCode::kResourceExhausted, "the server is too busy to compile the grammar");
    }
  }
}

[[noreturn]] void explain_exit(int status, const GrammarLimits& limits) {
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  require(signal != SIGPROF, "the grammar takes more than ", limits.cpu_seconds, " s to compile");
  const bool crashed = signal == SIGSEGV || signal == SIGABRT;  // as from too deep a nesting
  fail(crashed ? ErrorCode::kInvalidArgument : ErrorCode::kInternal,
       "the grammar cannot be compiled: the compiler ", describe_wait_status(status));
}

void limit_this_process(int control, const GrammarLimits& limits) {
  // It must not hold the server's connections open.
  close_range(STDERR_FILENO + 1, control - 1, 0);
  close_range(control + 1, ~0U, 0);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kCompileNiceness);
  const auto microseconds = static_cast<int64_t>(limits.cpu_seconds * 1e6);
  const itimerval timer{.it_value = {microseconds / 1'000'000, microseconds % 1'000'000}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

// Does what a rank will do, where a failure or a slow mask harms no other request.
void try_out(const GrammarImage& image, const Vocabulary& vocabulary, const GrammarLimits& limits) {
  GrammarStore store;
  store.set_vocabulary(vocabulary);
  store.load(kNoGrammar, image);
  Matcher matcher(store.at(kNoGrammar), {});
  const auto ids = static_cast<int>(vocabulary.bytes.size());
  for (int position = 0; position < kTrialTokens; ++position) {
    const double began = thread_seconds();
    const TokenMask mask = matcher.mask();
    require(thread_seconds() - began <= limits.trial_mask_seconds,
            "the grammar is too slow: finding the tokens that may come next takes more than ",
            limits.trial_mask_seconds, " s");
    auto token = static_cast<TokenId>(mix_bits(position) % ids);
    for (int tried = 0; tried < ids && !allows(mask, token); ++tried) token = (token + 1) % ids;
    if (!allows(mask, token) || !matcher.accept(token)) return;
  }
}

CompileAnswer answer_to(const GrammarSpec& spec, const Vocabulary& vocabulary,
                        const GrammarLimits& limits) try {
  GrammarImage image = compile_image(spec, vocabulary);
  require(image.serialized.size() <= limits.image_bytes, "the compiled grammar is larger than ",
          limits.image_bytes >> 20, " MiB");
  try_out(image, vocabulary, limits);
  return image;
} catch (const std::exception& error) {
  return error.what();
}

}  // namespace

GrammarImage compile_in_process(const GrammarSpec& spec, const Vocabulary& vocabulary,
                                std::vector<std::string> rank_command, const GrammarLimits& limits,
                                const std::function<bool()>& cancelled) {
  rank_command.emplace_back(kCompileArgument);
  std::vector<RankProcess> processes = spawn_ranks(rank_command, std::vector<Peers>(1), {});
  RankProcess& process = processes.front();
  Socket& socket = process.control();
  socket.set_timeout(kExtraWallTime);
  const auto talk = [&](const auto& exchange) {
    try {
      return exchange();
    } catch (const Error&) {
      if (const std::optional<int> status = process.wait(kReapPatience)) {
        explain_exit(*status, limits);
      }
      throw;
    }
  };
  talk([&] {
    socket.send_message(encode(limits));
    socket.send_message(encode(vocabulary));
    socket.send_message(encode(spec));
  });
  watch(process, limits, cancelled);
  auto answer = decode<CompileAnswer>(talk([&] { return socket.receive_message(); }));
  if (const auto* refusal = std::get_if<std::string>(&answer)) {
    fail(ErrorCode::kInvalidArgument, *refusal);
  }
  return std::get<GrammarImage>(std::move(answer));
}

int run_compile_process(const std::vector<std::string>& arguments) {
  Socket server = join_ranks(arguments).control;
  const auto limits = decode<GrammarLimits>(server.receive_message());
  limit_this_process(server.descriptor(), limits);
  const auto vocabulary = decode<Vocabulary>(server.receive_message());
  const auto spec = decode<GrammarSpec>(server.receive_message());
  server.send_message(encode(answer_to(spec, vocabulary, limits)));
  return 0;
}

}  // namespace outrider
