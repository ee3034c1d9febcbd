#include "engine/grammar/compiler.h"

#include <algorithm>

#include "distributed/wire.h"
#include "engine/grammar/compile.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kCancelInterval(20);
constexpr size_t kEntryOverheadBytes = 4096;
// XGrammar's messages may quote the whole grammar.
constexpr size_t kMaxRefusalBytes = 600;
// While the grammars in use take so many times the cache's size, no other is compiled.
constexpr size_t kCachesInUse = 2;

std::string shortened(std::string message) {
  if (message.size() <= kMaxRefusalBytes) return message;
  size_t end = kMaxRefusalBytes;
  while (end > 0 && (message[end] & 0xC0) == 0x80) --end;  // not within a UTF-8 character
  return message.substr(0, end) + "...";
}

// Forgets the entries that were unused the longest, until the unused ones fit in `room`. A grammar
// that a request holds stays, since forgetting it would free nothing. Returns the bytes of those.
size_t trim(auto& entries, auto& index, size_t& all_bytes, size_t room) {
  // Holders may let go at any time, but a first one comes only under the compiler's lock.
  const auto is_in_use = [](const auto& entry) { return entry.grammar.use_count() > 1; };
  size_t used_bytes = 0;
  for (const auto& entry : entries) used_bytes += is_in_use(entry) ? entry.bytes() : 0;
  for (auto entry = entries.begin(); entry != entries.end() && all_bytes > used_bytes + room;) {
    if (is_in_use(*entry)) {
      ++entry;
      continue;
    }
    all_bytes -= entry->bytes();
    index.erase(entry->key);
    entry = entries.erase(entry);
  }
  return used_bytes;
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
  // A grammar's size is unknown until the work is done, so those under way may pass the limit.
  const auto require_room = [this] {
    const size_t limit = kCachesInUse * limits_.cache_bytes;
    if (trim(entries_, index_, cached_bytes_, limits_.cache_bytes) < limit) return;
    fail(ErrorCode::kResourceExhausted,
         "the grammars of open requests have reached their limit of ", limit >> 20,
         " MiB; try again when some have ended");
  };
  for (bool has_waited = false;; has_waited = true) {
    if (const Entry* known = look_up(entry.key)) {
      require(known->grammar != nullptr, known->refusal);
      return known->grammar;
    }
    const bool is_under_way = compiling_.contains(entry.key);
    const bool may_begin = !is_under_way && std::ssize(compiling_) < limits_.processes;
    if (may_begin || (!is_under_way && !has_waited)) require_room();
    if (may_begin) break;
    finished_.wait_for(lock, kCancelInterval);
    lock.unlock();
    if (cancelled && cancelled()) fail(ErrorCode::kUnavailable, "compiling was cancelled");
    lock.lock();
  }
  compiling_.insert(entry.key);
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
  trim(entries_, index_, cached_bytes_,
       limits_.cache_bytes - std::min(entry.bytes(), limits_.cache_bytes));
  cached_bytes_ += entry.bytes();
  const auto added = entries_.insert(entries_.end(), std::move(entry));
  index_.emplace(added->key, added);
}

}  // namespace outrider
