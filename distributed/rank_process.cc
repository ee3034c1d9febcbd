#include "distributed/rank_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>
#include <set>
#include <thread>

#include "core/error.h"

namespace outrider {
namespace {

// A process inside a hung GPU driver outlives even SIGKILL, and must not keep its parent.
constexpr std::chrono::seconds kKillPatience(10);

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Of two variables with one name, getenv takes the first. So the user's win over those appended.
std::vector<std::string> rank_environment(const Peers& peers, const std::vector<int>& gpus) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable)
    variables.emplace_back(*variable);
  if (gpus.empty()) return variables;
  // NCCL is to make all its connections at the start, within the deadline and before the pools take
  // the memory, and to leave the buffers of captured graphs unregistered.
  variables.insert(variables.end(), {"NCCL_RUNTIME_CONNECT=0", "NCCL_GRAPH_REGISTER=0"});
  // NCCL refuses two ranks on one GPU unless it takes them for different hosts, and then it
  // connects them by sockets.
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    variables.insert(variables.begin(),
                     {concat("NCCL_HOSTID=outrider-rank-", peers.rank), "NCCL_IB_DISABLE=1"});
  }
  // Or it would listen on the host's outside address.
  if (std::ssize(gpus) == peers.size()) variables.emplace_back("NCCL_SOCKET_IFNAME=lo");
  return variables;
}

pid_t spawn(std::vector<std::string> command, std::vector<std::string> environment,
            const std::vector<int>& inherited) {
  const std::vector<char*> argv = c_strings(command);
  const std::vector<char*> envp = c_strings(environment);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) fail(ErrorCode::kResourceExhausted, "cannot start a rank: ", std::strerror(errno));
  if (pid > 0) return pid;

  // The parent has threads, so only async-signal-safe calls from here on.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  setpgid(0, 0);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  signal(SIGTTOU, SIG_IGN);  // or a write to the terminal could stop this background group
  for (const int descriptor : inherited) fcntl(descriptor, F_SETFD, 0);
  execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

}  // namespace

RankProcess::~RankProcess() {
  if (pid_ == 0 || status_) return;
  kill(pid_, SIGKILL);
  wait(kKillPatience);
}

std::optional<int> RankProcess::wait(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!status_) {
    if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = status;
    } else if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    } else {
      break;
    }
  }
  return status_;
}

// The appended arguments are the rank, its control descriptor, and one descriptor for each rank.
std::vector<RankProcess> spawn_ranks(const std::vector<std::string>& command,
                                     std::vector<Peers> peers, const std::vector<int>& gpus) {
  std::vector<RankProcess> processes;
  for (Peers& entry : peers) {
    const Peers own = std::move(entry);  // our copies of its sockets close once it has started
    auto [near, far] = make_socket_pair();
    std::vector<int> inherited = {far.number()};
    for (const Socket& socket : own.sockets) inherited.push_back(socket.descriptor());
    std::vector<std::string> arguments = command;
    arguments.push_back(std::to_string(own.rank));
    for (const int descriptor : inherited) arguments.push_back(std::to_string(descriptor));
    const pid_t pid = spawn(arguments, rank_environment(own, gpus), inherited);
    processes.emplace_back(pid, Socket(std::move(near), concat("rank ", own.rank)));
  }
  return processes;
}

RankLinks join_ranks(const std::vector<std::string>& arguments) {
  constexpr const char* kMisuse = "a rank is started by the server, not by hand";
  require(arguments.size() >= 3, kMisuse);
  const auto number = [&](size_t index) {
    int value = 0;
    const std::string& text = arguments[index];
    require(std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc(),
            kMisuse);
    return value;
  };
  RankLinks links{.control = Socket(Descriptor(number(1)), "the server"), .peers = {number(0), {}}};
  for (size_t index = 2; index < arguments.size(); ++index) {
    links.peers.sockets.emplace_back(Descriptor(number(index)), concat("rank ", index - 2));
  }
  return links;
}

std::string describe_wait_status(int status) {
  if (WIFEXITED(status)) return concat("exited with status ", WEXITSTATUS(status));
  return concat("was killed by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
}

}  // namespace outrider
