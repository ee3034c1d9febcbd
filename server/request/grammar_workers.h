#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/grammar/compiler.h"
#include "server/request/constraint.h"
#include "server/request/task_queue.h"
#include "server/text/tokenizer.h"

namespace outrider {

// Waits for grammars to compile on threads of its own, so that no other request does.
class GrammarWorkers {
 public:
  // Gives the grammar, or throws the refusal with the field that asked for it.
  using Result = std::function<std::shared_ptr<const Grammar>()>;

  GrammarWorkers(const Tokenizer& tokenizer, int vocab_size, std::vector<std::string> rank_command);

  // Calls `use`, which must not throw: at once if the grammar is cached. Throws kResourceExhausted
  // when too many requests are waiting already.
  void run(const RequestGrammar& constraint, std::function<bool()> is_cancelled,
           std::function<void(const Result&)> use);

 private:
  GrammarCompiler compiler_;
  std::atomic<size_t> waiting_ = 0;
  // More than the compiler runs at once, since requests for one grammar each take a thread.
  TaskQueue threads_{16};
};

}  // namespace outrider
