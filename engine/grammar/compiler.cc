#include "engine/grammar/compiler.h"

#include "distributed/wire.h"
#include "engine/grammar/compile.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kCancelInterval(20);
constexpr size_t kEntryOverheadBytes = 4096;
// XGrammar's messages may quote the whole grammar.
constexpr size_t kMaxRefusalBytes = 600;

std::string shortened(std::string message) {
  if (message.size() <= kMaxRefusalBytes) return message;
  size_t end = kMaxRefusalBytes;
  while (end > 0 && (message[end] & 0xC0) == 0x80) --end;  // not within a UTF-8 character
  return message.substr(0, end) + "...";
}

}  // namespace

size_t GrammarCompiler::Entry::bytes() const {
  return kEntryOverheadBytes + key.size() + (grammar ? grammar->image.serialized.size() : 0);
}

GrammarCompiler::GrammarCompiler(Vocabulary vocabulary, std::vector<std::string> rank_command,
                                 const GrammarLimits& limits)
    : vocabulary_(std::make_shared<const Vocabulary>(std::move(vocabulary))),
      rank_command_(std::move(rank_command)),
      limits_(limits) {}

std::shared_ptr<const Grammar> GrammarCompiler::find(const GrammarSpec& spec) {
  const std::string key = encode(spec);
  const std::scoped_lock lock(mutex_);
  const Entry* entry = look_up(key);
  return entry != nullptr ? entry->grammar : nullptr;
}

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSpec& spec,
                                                        const std::function<bool()>& cancelled) {
  Entry entry{.key = encode(spec)};
  std::unique_lock lock(mutex_);
  while (true) {
    if (const Entry* known = look_up(entry.key)) {
      require(known->grammar != nullptr, known->refusal);
      return known->grammar;
    }
    if (std::ssize(compiling_) < limits_.processes && compiling_.insert(entry.key).second) break;
    finished_.wait_for(lock, kCancelInterval);
    lock.unlock();
    if (cancelled && cancelled()) fail(ErrorCode::kUnavailable, "compiling was cancelled");
    lock.lock();
  }
  lock.unlock();

  std::exception_ptr passing_failure;
  try {
    entry.grammar = make_grammar(
        compile_in_process(spec, *vocabulary_, rank_command_, limits_, cancelled), vocabulary_);
  } catch (const Error& error) {
    entry.refusal = shortened(error.what());
    if (error.code() != ErrorCode::kInvalidArgument) passing_failure = std::current_exception();
  } catch (const std::exception&) {
    passing_failure = std::current_exception();
  }

  lock.lock();
  compiling_.erase(entry.key);
  finished_.notify_all();
  if (passing_failure) std::rethrow_exception(passing_failure);
  remember(entry);
  require(entry.grammar != nullptr, entry.refusal);
  return entry.grammar;
}

const GrammarCompiler::Entry* GrammarCompiler::look_up(const std::string& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return &entries_.back();
}

void GrammarCompiler::remember(Entry entry) {
  cached_bytes_ += entry.bytes();
  const auto added = entries_.insert(entries_.end(), std::move(entry));
  index_.emplace(added->key, added);
  while (cached_bytes_ > limits_.cache_bytes) {
    cached_bytes_ -= entries_.front().bytes();
    index_.erase(entries_.front().key);
    entries_.pop_front();
  }
}

}  // namespace outrider
