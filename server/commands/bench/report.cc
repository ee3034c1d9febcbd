#include "server/commands/bench/report.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "server/commands/terminal.h"

namespace outrider {
namespace {

using Json = nlohmann::json;

constexpr int kColumns = 12;
constexpr int kCellWidth = 8;
using Row = std::array<std::string, kColumns>;

void print_row(const Row& row, std::ostream& out) {
  for (const std::string& cell : row) out << ' ' << std::setw(kCellWidth) << cell;
  out << '\n' << std::flush;
}

// "8" streams, "2.5/s", or both: "8,2.5/s".
std::string cell(const Load& load) {
  std::string streams = load.concurrency ? concat(*load.concurrency) : "";
  if (!load.request_rate) return streams;
  return concat(streams, streams.empty() ? "" : ",", *load.request_rate, "/s");
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::string cell(std::optional<double> value, int decimals) {
  return value ? concat(std::fixed, std::setprecision(decimals), *value) : "-";
}

Row row_of(const RunResult& run) {
  const RunSummary& summary = run.summary;
  const auto& per_token = summary.per_token;
  const auto& comparison = run.comparison;
  return {
      cell(run.load),
      cell(run.max_draft_tokens, 0),
      cell(100.0 * summary.cached_tokens / std::max<int64_t>(summary.prompt_tokens, 1), 0) + '%',
      cell(summary.first_token.median_ms, 1),
      cell(summary.first_token.p99_ms, 1),
      per_token ? cell(per_token->median_ms, 2) : "-",
      per_token ? cell(per_token->p99_ms, 2) : "-",
      cell(summary.tokens_per_second, 1),
      cell(summary.steady_tokens_per_second, 1),
      cell(summary.accepted_length, 2),
      comparison ? cell(comparison->speedup, 2) : "-",
      comparison ? concat(comparison->same_replies, '/', summary.requests) : "-"};
}

Json json_of(const RunResult& run) {
  const RunSummary& summary = run.summary;
  const auto& per_token = summary.per_token;
  const auto& comparison = run.comparison;
  return {{"concurrency", or_null(run.load.concurrency)},
          {"request_rate", or_null(run.load.request_rate)},
          {"max_draft_tokens", or_null(run.max_draft_tokens)},
          {"requests", summary.requests},
          {"prompt_tokens", summary.prompt_tokens},
          {"cached_tokens", summary.cached_tokens},
          {"completion_tokens", summary.completion_tokens},
          {"seconds", summary.seconds},
          {"first_token_median_ms", summary.first_token.median_ms},
          {"first_token_p99_ms", summary.first_token.p99_ms},
          {"per_token_median_ms", per_token ? Json(per_token->median_ms) : Json()},
          {"per_token_p99_ms", per_token ? Json(per_token->p99_ms) : Json()},
          {"tokens_per_second", summary.tokens_per_second},
          {"steady_tokens_per_second", or_null(summary.steady_tokens_per_second)},
          {"accepted_length", or_null(summary.accepted_length)},
          {"replies_hash", concat(std::hex, summary.replies_hash)},
          {"speedup", comparison ? Json(comparison->speedup) : Json()},
          {"same_replies", comparison ? Json(comparison->same_replies) : Json()}};
}

}  // namespace

Report::Report(ServerFacts server, std::ostream& table, std::string json_file)
    : server_(std::move(server)), table_(table), json_file_(std::move(json_file)) {
  save();
  table_ << printable(server_.description) << "\n\n"
         << "                     prompt   first token, ms     per token, ms          tokens/s"
            " accepted              same\n";
  print_row({"streams", "drafts", "cached", "median", "p99", "median", "p99", "overall", "steady",
             "length", "speed-up", "replies"},
            table_);
}

void Report::add(const RunResult& run) {
  runs_.push_back(run);
  print_row(row_of(run), table_);
  save();
}

void Report::finish() const {
  const auto hit_cache = [](const RunResult& run) { return run.summary.cached_tokens > 0; };
  if (std::ranges::none_of(runs_, hit_cache)) return;
  table_ << "\nSome prompt tokens came from the prefix cache, which speeds up the first token and\n"
            "the overall tokens/s. Compare runs only where their cached shares are alike.\n";
}

void Report::save() const {
  if (json_file_.empty()) return;
  Json document = {{"model", server_.model},
                   {"device_name", server_.device_name},
                   {"method", server_.method},
                   {"runs", Json::array()}};
  for (const RunResult& run : runs_) document["runs"].push_back(json_of(run));
  std::ofstream file(json_file_);
  file << document.dump(2, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  require(file.good(), "--json: cannot write ", json_file_, ": ", std::strerror(errno));
}

}  // namespace outrider
