#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "server/commands/bench/load_client.h"
#include "server/commands/bench/summary.h"

namespace outrider {

// Against the run without speculation at the same load.
struct Comparison {
  double speedup = 0;
  int same_replies = 0;
};

// At least one of the two is set.
struct Load {
  std::optional<int> concurrency;
  std::optional<double> request_rate;
};

struct RunResult {
  Load load;
  std::optional<int> max_draft_tokens;
  RunSummary summary;
  std::optional<Comparison> comparison;
};

// A table and a JSON file, both up to date after every run, so that a failure loses no result.
class Report {
 public:
  // With an empty `json_file` there is only the table.
  Report(ServerFacts server, std::ostream& table, std::string json_file);

  void add(const RunResult& run);
  void finish() const;  // prints what a reader of the table must be warned of

 private:
  void save() const;

  ServerFacts server_;
  std::ostream& table_;
  std::string json_file_;
  std::vector<RunResult> runs_;
};

}  // namespace outrider
