#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "outrider/v1/generation.pb.h"
#include "server/commands/bench/options.h"
#include "server/commands/bench/summary.h"
#include "server/commands/endpoint.h"

namespace outrider {

// The server under test. One that is reached by URL tells only its model.
struct ServerFacts {
  std::string description;
  std::string model;
  std::string device_name;
  std::string method;
  std::optional<int> max_drafts;  // absent if requests cannot choose their draft length
  std::optional<int> max_model_len;
  int vocab_size = 0;
};

// When a run's requests are sent. They go in order, each as soon as both limits allow.
struct Pace {
  int concurrency = 0;
  std::vector<double> due_s;  // for each request; empty if all are due at once
};

class LoadClient {
 public:
  virtual ~LoadClient() = default;

  virtual ServerFacts facts() const = 0;

  // If a request fails, cancels the others and throws.
  virtual std::vector<Trace> run(std::span<const v1::GenerateRequest> requests,
                                 const Pace& pace) const = 0;
};

// One connection, whose streams gRPC's own few threads serve.
std::unique_ptr<LoadClient> make_grpc_client(const Endpoint& endpoint);

// A connection for each open request, to an OpenAI-compatible server at options.url.
std::unique_ptr<LoadClient> make_openai_client(const Endpoint& endpoint,
                                               const BenchOptions& options);

}  // namespace outrider
