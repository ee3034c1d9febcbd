#include "server/hub/progress.h"

#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kBarInterval(100);
constexpr std::chrono::milliseconds kLineInterval(10'000);
constexpr size_t kBarCells = 20;

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// A line that wrapped could not be drawn over.
void draw_line(const std::string& line) {
  std::fprintf(stderr, "\r%s\033[K", line.substr(0, terminal_columns() - 1).c_str());
}

}  // namespace

std::string format_bytes(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return fmt::format("{:.2f} GB", amount / 1e9);
  if (amount >= 1e6) return fmt::format("{:.1f} MB", amount / 1e6);
  return fmt::format("{:.1f} kB", amount / 1e3);
}

Progress::Progress(Transfer transfer)
    : transfer_(std::move(transfer)), as_bar_(transfer_.allow_bar && isatty(STDERR_FILENO) == 1) {
  if (as_bar_) return;
  spdlog::info(
      "downloading {} ({}{})", transfer_.name, format_bytes(transfer_.total_bytes),
      transfer_.first_byte > 0 ? ", resuming at " + format_bytes(transfer_.first_byte) : "");
}

Progress::~Progress() {
  if (bar_drawn_) std::fputc('\n', stderr);
}

void Progress::update(int64_t done_bytes) {
  const Clock::time_point now = Clock::now();
  const bool bar_is_full = as_bar_ && done_bytes == transfer_.total_bytes;
  if (now - shown_ < (as_bar_ ? kBarInterval : kLineInterval) && !bar_is_full) return;
  shown_ = now;
  const double seconds = std::max(std::chrono::duration<double>(now - started_).count(), 1e-3);
  const auto moved_bytes =
      static_cast<double>(std::max<int64_t>(done_bytes - transfer_.first_byte, 0));
  const int64_t percent = 100 * done_bytes / std::max<int64_t>(transfer_.total_bytes, 1);
  const std::string figures =
      fmt::format("{:3}% of {}, {}/s", percent, format_bytes(transfer_.total_bytes),
                  format_bytes(static_cast<int64_t>(moved_bytes / seconds)));
  if (!as_bar_) return spdlog::info("{}: {}", transfer_.name, figures);
  std::string bar(kBarCells * percent / 100, '#');
  bar.resize(kBarCells, '.');
  draw_line(fmt::format("[{}] {}  {}", bar, figures, transfer_.name));
  bar_drawn_ = true;
}

}  // namespace outrider
