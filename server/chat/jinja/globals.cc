#include "server/chat/jinja/globals.h"

#include <array>
#include <ctime>

#include "server/chat/jinja/invocation.h"
#include "server/chat/jinja/printer.h"
#include "server/text/utf8.h"

namespace outrider::jinja {
namespace {

constexpr size_t kMaxRaisedBytes = 1024;

Value range_function(const Value&, const Invocation& call) {
  const auto [first, second, stride] = call.bind({{"start"}, {"stop", nullptr}, {"step", 1}});
  const bool has_start = call.positional.size() > 1;
  const int64_t stop = (has_start ? second : first).integer();
  const int64_t step = stride.integer();
  require(step != 0 && call.named.empty(),
          "range takes up to three integers, with a step other than 0");
  List range{.flavor = List::Flavor::kRange};
  for (int64_t at = has_start ? first.integer() : 0; step > 0 ? at < stop : at > stop;) {
    require(range.items.size() < kMaxRangeItems, "a range has more than ", kMaxRangeItems,
            " items");
    call.budget.spend_bytes(sizeof(Value));
    range.items.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return range;
}

void accept_only_named(const Invocation& call) {
  require(call.positional.empty(), call.callee, " takes only named arguments");
  call.budget.spend_bytes(call.named.size() + 1, 2 * kObjectBytes);
}

Value dict_function(const Value&, const Invocation& call) {
  accept_only_named(call);
  Dict dict;
  for (const auto& [name, value] : call.named) dict.set(MarkedText(std::string(name)), value);
  return dict;
}

Value raise_function(const Value&, const Invocation& call) {
  const auto [message] = call.bind({{"message"}});
  std::string start(to_string(message, call.budget).view().substr(0, kMaxRaisedBytes));
  fail(ErrorCode::kInvalidArgument, take_characters(start));
}

Value strftime_function(const Value&, const Invocation& call) {
  const auto [format] = call.bind({{"format"}});
  std::array<char, 1024> buffer{};
  call.budget.spend_bytes(buffer.size() + format.view().size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const std::string pattern = concat(format.view(), ' ');  // so that only a failure gives nothing
  const size_t size = std::strftime(buffer.data(), buffer.size(), pattern.c_str(), &local);
  require(size > 0, "strftime_now would write more than ", buffer.size(), " bytes");
  std::string bytes(buffer.data(), size - 1);
  std::string text = take_characters(bytes);
  const bool is_trusted = format.text().client_ranges().empty();
  return is_trusted ? MarkedText(std::move(text)) : MarkedText::from_client(std::move(text));
}

}  // namespace

Dict make_globals(std::deque<Namespace>& owner) {
  const auto namespace_function = [&owner](const Value&, const Invocation& call) -> Value {
    accept_only_named(call);
    return &owner.emplace_back(Namespace{{call.named.begin(), call.named.end()}});
  };
  Dict globals;
  globals.set("dict", Routine{dict_function});
  globals.set("namespace", Routine{namespace_function});
  globals.set("raise_exception", Routine{raise_function});
  globals.set("range", Routine{range_function});
  globals.set("strftime_now", Routine{strftime_function});
  return globals;
}

}  // namespace outrider::jinja
