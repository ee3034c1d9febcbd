#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "engine/grammar/compile_process.h"

namespace outrider {

// Compiles grammars for a server: within limits, a few at a time, and each only once while it is in
// use. Refusals are remembered too. Any thread may call it.
class GrammarCompiler {
 public:
  // `rank_command` is that of EngineHooks.
  GrammarCompiler(Vocabulary vocabulary, std::vector<std::string> rank_command,
                  const GrammarLimits& limits = {});

  // The grammar if it is in the cache, and otherwise null. Never waits for a compilation.
  std::shared_ptr<const Grammar> find(const GrammarSpec& spec);

  // Blocks, and throws as compile_in_process() does.
  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec,
                                         const std::function<bool()>& cancelled = {});

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Grammar> grammar;  // null if refused
    std::string refusal;

    size_t bytes() const;
  };

  const Entry* look_up(const std::string& key);
  void remember(Entry entry);

  const std::shared_ptr<const Vocabulary> vocabulary_;
  const std::vector<std::string> rank_command_;
  const GrammarLimits limits_;
  std::mutex mutex_;  // guards all below
  std::condition_variable finished_;
  std::set<std::string> compiling_;
  std::list<Entry> entries_;  // the longest unused first
  std::map<std::string_view, std::list<Entry>::iterator> index_;
  size_t cached_bytes_ = 0;
};

}  // namespace outrider
