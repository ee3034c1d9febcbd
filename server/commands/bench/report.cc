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

std::string describe(const v1::GetServerInfoResponse& server) {
  const v1::SpeculativeConfig& speculation = server.speculative_config();
  const int drafts = speculation.num_speculative_tokens();
  return concat(server.model(), " on ", server.device_name(), ", ",
                drafts == 0 ? "without speculation"
                            : concat(speculation.method(), " with up to ", drafts, " drafts, ",
                                     speculation.verification(), " verification"));
}

std::string cell(std::optional<double> value, int decimals) {
  return value ? concat(std::fixed, std::setprecision(decimals), *value) : "-";
}

Row row_of(const RunResult& run) {
  const RunSummary& summary = run.summary;
  const auto& per_token = summary.per_token;
  const auto& comparison = run.comparison;
  return {concat(run.concurrency),
          concat(run.max_draft_tokens),
          cell(100.0 * summary.cached_tokens / summary.prompt_tokens, 0) + '%',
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
  const auto& steady = summary.steady_tokens_per_second;
  const auto& per_token = summary.per_token;
  const auto& comparison = run.comparison;
  return {{"concurrency", run.concurrency},
          {"max_draft_tokens", run.max_draft_tokens},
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
          {"steady_tokens_per_second", steady ? Json(*steady) : Json()},
          {"accepted_length", summary.accepted_length},
          {"replies_hash", concat(std::hex, summary.replies_hash)},
          {"speedup", comparison ? Json(comparison->speedup) : Json()},
          {"same_replies", comparison ? Json(comparison->same_replies) : Json()}};
}

}  // namespace

Report::Report(v1::GetServerInfoResponse server, std::ostream& table, std::string json_file)
    : server_(std::move(server)), table_(table), json_file_(std::move(json_file)) {
  save();
  table_ << printable(describe(server_)) << "\n\n"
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
  table_
      << "\nCached prompts flatter a run's first token, overall tokens/s and speed-up. To compare\n"
         "like with like, read the steady column, or serve with --no-enable-prefix-caching.\n";
}

void Report::save() const {
  if (json_file_.empty()) return;
  Json document = {{"model", server_.model()},
                   {"device_name", server_.device_name()},
                   {"method", server_.speculative_config().method()},
                   {"runs", Json::array()}};
  for (const RunResult& run : runs_) document["runs"].push_back(json_of(run));
  std::ofstream file(json_file_);
  file << document.dump(2) << '\n' << std::flush;
  require(file.good(), "--json: cannot write ", json_file_, ": ", std::strerror(errno));
}

}  // namespace outrider
