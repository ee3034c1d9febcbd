// The format: a zip archive of one folder. Its data.pkl describes each tensor as a view of a
// storage, and data/KEY holds that storage's bytes.

#include "engine/checkpoint/pytorch_archive.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "engine/checkpoint/pickle.h"
#include "engine/checkpoint/quoted_name.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/zip_archive.h"

namespace outrider {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr size_t kMaxDimensions = 16;
constexpr size_t kMaxTensors = 1 << 16;

struct StorageType {
  std::string_view global;
  std::string_view stored_type;  // as safetensors spells it
  int bytes = 0;
  std::optional<DType> dtype;
};

constexpr auto kStorageTypes = std::to_array<StorageType>({
    {"torch.FloatStorage", "F32", 4, DType::kFloat32},
    {"torch.BFloat16Storage", "BF16", 2, DType::kBFloat16},
    {"torch.HalfStorage", "F16", 2, DType::kFloat16},
    {"torch.DoubleStorage", "F64", 8},
    {"torch.LongStorage", "I64", 8},
    {"torch.IntStorage", "I32", 4},
    {"torch.ShortStorage", "I16", 2},
    {"torch.CharStorage", "I8", 1},
    {"torch.ByteStorage", "U8", 1},
    {"torch.BoolStorage", "BOOL", 1},
});

std::vector<std::string_view> known_globals() {
  std::vector<std::string_view> globals = {kRebuildTensor, kRebuildParameter};
  for (const StorageType& type : kStorageTypes) globals.push_back(type.global);
  return globals;
}

// The files in the archive's one folder.
class Archive {
 public:
  Archive(std::string_view bytes, const std::string& file) : file_(file) {
    require_not_lfs_pointer(bytes, file);
    require(!bytes.starts_with('\x80'), file,
            " is a bare pickle, as PyTorch wrote before 1.6: load it and save it again");
    require(bytes.starts_with("PK"), file, " is not a zip archive, as torch.save writes");
    entries_ = parse_zip(bytes, file);
    const std::string_view any = entries_.empty() ? "" : entries_.begin()->first;
    folder_ = any.substr(0, any.find('/') + 1);
    require(!entries_.contains(folder_ + "byteorder") || content("byteorder") == "little", file,
            " is not little-endian");
  }

  std::string_view content(const std::string& name) const {
    const auto found = entries_.find(folder_ + name);
    if (found != entries_.end()) return found->second;
    fail(ErrorCode::kInvalidArgument, file_, " has no entry ", quoted_name(name));
  }

 private:
  std::string file_;
  std::map<std::string_view, std::string_view> entries_;
  std::string folder_;
};

// Reads one value of the state dict.
class TensorReader {
 public:
  TensorReader(const Archive& archive, const Pickle& pickle, std::string where)
      : archive_(archive), pickle_(pickle), where_(std::move(where)) {}

  // _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks), where the storage
  // is the persistent id ("storage", type, key, device, elements).
  StoredTensor read(const PickleValue& value) const {
    require(value.kind == Kind::kCall, where_, " is not a tensor: expected a flat state dict");
    const PickleValue& call = value.text == kRebuildParameter ? item(value, 0, Kind::kCall) : value;
    check(call.text == kRebuildTensor);
    require(call.items.size() <= 6, where_, " is a negated or conjugated view");
    const PickleValue& storage = item(call, 0, Kind::kPersistent);
    check(item(storage, 0, Kind::kText).text == "storage");
    const auto* type = std::ranges::find(kStorageTypes, item(storage, 1, Kind::kGlobal).text,
                                         &StorageType::global);
    check(type != kStorageTypes.end());
    const std::string_view data =
        archive_.content(std::string("data/").append(item(storage, 2, Kind::kText).text));

    std::vector<int64_t> shape = counts(item(call, 2, Kind::kTuple));
    const int64_t elements = contiguous_elements(shape, counts(item(call, 3, Kind::kTuple)));
    const int64_t offset = elements == 0 ? 0 : count(call, 1);
    const int64_t stored = std::ssize(data) / type->bytes;
    require(offset <= stored && elements <= stored - offset, where_,
            " reaches past the end of its storage");
    return {
        .stored_type = std::string(type->stored_type),
        .dtype = type->dtype,
        .shape = std::move(shape),
        .bytes =
            std::as_bytes(std::span(data)).subspan(offset * type->bytes, elements * type->bytes)};
  }

 private:
  void check(bool condition) const {
    require(condition, where_, " is not described as torch.save describes a tensor");
  }

  const PickleValue& item(const PickleValue& parent, size_t index, Kind kind) const {
    check(index < parent.items.size() && pickle_.values[parent.items[index]].kind == kind);
    return pickle_.values[parent.items[index]];
  }

  int64_t count(const PickleValue& parent, size_t index) const {
    const int64_t value = item(parent, index, Kind::kInteger).integer;
    check(value >= 0);
    return value;
  }

  std::vector<int64_t> counts(const PickleValue& tuple) const {
    check(tuple.items.size() <= kMaxDimensions);
    std::vector<int64_t> all(tuple.items.size());
    for (size_t index = 0; index < all.size(); ++index) all[index] = count(tuple, index);
    return all;
  }

  // Strides mean nothing in an empty tensor, or along a dimension of one.
  int64_t contiguous_elements(const std::vector<int64_t>& shape,
                              const std::vector<int64_t>& strides) const {
    check(shape.size() == strides.size());
    const bool empty = std::ranges::find(shape, 0) != shape.end();
    int64_t elements = 1;
    for (size_t axis = shape.size(); axis-- > 0;) {
      require(empty || shape[axis] == 1 || strides[axis] == elements, where_,
              " is not contiguous: call .contiguous() on it and save the file again");
      require(!__builtin_mul_overflow(elements, std::max<int64_t>(shape[axis], 1), &elements),
              where_, " has a shape whose size overflows");
    }
    return empty ? 0 : elements;
  }

  const Archive& archive_;
  const Pickle& pickle_;
  std::string where_;
};

}  // namespace

std::map<std::string, StoredTensor> parse_pytorch_archive(std::span<const std::byte> bytes,
                                                          const std::filesystem::path& file) {
  const Archive archive({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, file);
  const Pickle pickle = parse_pickle(archive.content("data.pkl"), known_globals(), file);
  const PickleValue& root = pickle.values[pickle.root];
  require(root.kind == Kind::kDict, file.string(), " does not hold a state dict");
  require(root.items.size() <= 2 * kMaxTensors, file.string(), " holds more than ", kMaxTensors,
          " tensors");

  std::map<std::string, StoredTensor> tensors;
  for (size_t index = 0; index < root.items.size(); index += 2) {
    const PickleValue& key = pickle.values[root.items[index]];
    require(key.kind == Kind::kText, file.string(), " has a key that is not a string");
    const std::string name(key.text);
    const TensorReader reader(archive, pickle, concat(file.string(), ": ", quoted_name(name)));
    StoredTensor& tensor = tensors[name] = reader.read(pickle.values[root.items[index + 1]]);
    tensor.file = file;
  }
  return tensors;
}

}  // namespace outrider
