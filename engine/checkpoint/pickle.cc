#include "engine/checkpoint/pickle.h"

#include <algorithm>
#include <map>

#include "engine/checkpoint/byte_reader.h"
#include "engine/checkpoint/quoted_name.h"

namespace outrider {
namespace {

using Kind = PickleValue::Kind;

constexpr int kMaxOpcodes = 1 << 21;  // a tensor takes about 30
constexpr size_t kMaxTextBytes = 1024;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kBuild = 'b',
  kGlobal = 'c',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class Unpickler {
 public:
  Unpickler(std::string_view bytes, const std::vector<std::string_view>& globals,
            const std::string& file)
      : what_(file + ": its pickle"), reader_(bytes, what_), globals_(globals) {}

  Pickle run() && {
    for (int count = 0; count < kMaxOpcodes; ++count) {
      const auto opcode = static_cast<Opcode>(reader_.read<uint8_t>());
      if (opcode == Opcode::kStop) {
        const uint32_t root = pop();
        return {std::move(values_), root};
      }
      step(opcode);
    }
    fail(ErrorCode::kInvalidArgument, what_, " has more than ", kMaxOpcodes, " opcodes");
  }

 private:
  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProto: reader_.take(1); return;
      case Opcode::kFrame: reader_.take(8); return;
      case Opcode::kMark: return marks_.push_back(stack_.size());
      case Opcode::kNone: return push({});
      case Opcode::kNewFalse: return push({Kind::kInteger, 0});
      case Opcode::kNewTrue: return push({Kind::kInteger, 1});
      case Opcode::kBinInt: return push({Kind::kInteger, reader_.read<int32_t>()});
      case Opcode::kBinInt1: return push({Kind::kInteger, reader_.read<uint8_t>()});
      case Opcode::kBinInt2: return push({Kind::kInteger, reader_.read<uint16_t>()});
      case Opcode::kLong1: return push({Kind::kInteger, read_long()});
      case Opcode::kBinUnicode: return push_text(reader_.read<uint32_t>());
      case Opcode::kShortBinUnicode: return push_text(reader_.read<uint8_t>());
      case Opcode::kEmptyTuple: return push_tuple(0);
      case Opcode::kTuple1: return push_tuple(1);
      case Opcode::kTuple2: return push_tuple(2);
      case Opcode::kTuple3: return push_tuple(3);
      case Opcode::kTuple: return push_tuple(pop_mark());
      case Opcode::kEmptyDict: return push({Kind::kDict});
      case Opcode::kSetItem: return set_items(2);
      case Opcode::kSetItems: return set_items(pop_mark());
      case Opcode::kBinPut: return remember(reader_.read<uint8_t>());
      case Opcode::kLongBinPut: return remember(reader_.read<uint32_t>());
      case Opcode::kMemoize: return remember(memo_.size());
      case Opcode::kBinGet: return recall(reader_.read<uint8_t>());
      case Opcode::kLongBinGet: return recall(reader_.read<uint32_t>());
      case Opcode::kGlobal: return read_global();
      case Opcode::kStackGlobal: return pop_global();
      case Opcode::kReduce: return write_down_call();
      case Opcode::kBinPersId: return push({.kind = Kind::kPersistent, .items = pop_arguments()});
      case Opcode::kBuild: return drop_attributes();
      case Opcode::kStop: return;
    }
    // clang-format on
    fail(ErrorCode::kInvalidArgument, what_, " has the opcode 0x", std::hex,
         static_cast<int>(opcode), ", which a plain state dict does not need");
  }

  void check(bool condition) const { require(condition, what_, " is damaged"); }

  void push(PickleValue value) {
    stack_.push_back(static_cast<uint32_t>(values_.size()));
    values_.push_back(std::move(value));
  }

  uint32_t top() const {
    check(!stack_.empty());
    return stack_.back();
  }

  PickleValue& top(Kind kind) {
    PickleValue& value = values_[top()];
    check(value.kind == kind);
    return value;
  }

  uint32_t pop() {
    const uint32_t index = top();
    stack_.pop_back();
    return index;
  }

  const PickleValue& pop(Kind kind) {
    const PickleValue& value = top(kind);
    pop();
    return value;
  }

  std::vector<uint32_t> pop_items(size_t count) {
    check(count <= stack_.size());
    std::vector<uint32_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  // How many items lie above the mark.
  size_t pop_mark() {
    check(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  // The one place where items are copied, so the limit keeps memory linear in the opcodes.
  std::vector<uint32_t> pop_arguments() {
    constexpr size_t kMaxArguments = 8;
    const std::vector<uint32_t>& items = pop(Kind::kTuple).items;
    check(items.size() <= kMaxArguments);
    return items;
  }

  int64_t read_long() {
    const std::string_view digits = reader_.take(reader_.read<uint8_t>());
    require(digits.size() <= sizeof(int64_t), what_, " has an integer of more than 64 bits");
    if (digits.empty()) return 0;
    int64_t value = static_cast<int8_t>(digits.back()) < 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    return value;
  }

  std::string_view read_text(size_t size) {
    require(size <= kMaxTextBytes, what_, " has a string of more than ", kMaxTextBytes, " bytes");
    return reader_.take(size);
  }

  std::string_view read_line() {
    const std::string_view line =
        read_text(std::min(reader_.rest().find('\n'), reader_.rest().size()));
    reader_.take(1);
    return line;
  }

  void push_text(size_t size) { push({.kind = Kind::kText, .text = read_text(size)}); }

  void push_tuple(size_t count) { push({.kind = Kind::kTuple, .items = pop_items(count)}); }

  void set_items(size_t count) {
    check(count % 2 == 0);
    const std::vector<uint32_t> added = pop_items(count);
    std::vector<uint32_t>& items = top(Kind::kDict).items;
    items.insert(items.end(), added.begin(), added.end());
  }

  void remember(size_t key) { memo_[key] = top(); }

  void recall(size_t key) {
    check(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  void read_global() {
    const std::string_view module = read_line();
    push_global(module, read_line());
  }

  void pop_global() {
    const std::string_view name = pop(Kind::kText).text;
    push_global(pop(Kind::kText).text, name);
  }

  void push_global(std::string_view module, std::string_view name) {
    const std::string full_name = std::string(module).append(".").append(name);
    if (full_name == kOrderedDict) return push({.kind = Kind::kGlobal, .text = kOrderedDict});
    const auto known = std::ranges::find(globals_, full_name);
    if (known == globals_.end()) {
      fail(ErrorCode::kInvalidArgument, what_, " names ", quoted_name(full_name),
           ", which is no part of a plain state dict");
    }
    push({.kind = Kind::kGlobal, .text = *known});
  }

  void write_down_call() {
    std::vector<uint32_t> arguments = pop_arguments();
    const std::string_view callee = pop(Kind::kGlobal).text;
    if (callee != kOrderedDict) return push({Kind::kCall, 0, callee, std::move(arguments)});
    check(arguments.empty());
    push({Kind::kDict});
  }

  // Module.state_dict() hangs its modules' version numbers on the dict.
  void drop_attributes() {
    pop(Kind::kDict);
    top(Kind::kDict);
  }

  std::string what_;
  ByteReader reader_;
  const std::vector<std::string_view>& globals_;
  std::vector<PickleValue> values_;
  std::vector<uint32_t> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, uint32_t> memo_;
};

}  // namespace

Pickle parse_pickle(std::string_view bytes, const std::vector<std::string_view>& globals,
                    const std::string& file) {
  return Unpickler(bytes, globals, file).run();
}

}  // namespace outrider
