// The format: a little-endian 64-bit length, a JSON header of that length, then the data. The
// header maps each name to {"dtype", "shape", "data_offsets": [begin, end]} within the data.

#include "engine/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <string_view>

#include "core/error.h"
#include "engine/checkpoint/quoted_name.h"

namespace outrider {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "tensors are read in place");

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct StoredType {
  std::string_view name;
  int bits = 0;
  std::optional<DType> dtype;
};

constexpr auto kStoredTypes = std::to_array<StoredType>({
    {"F32", 32, DType::kFloat32},
    {"BF16", 16, DType::kBFloat16},
    {"F16", 16, DType::kFloat16},
    {"F64", 64},
    {"C64", 64},
    {"I64", 64},
    {"U64", 64},
    {"I32", 32},
    {"U32", 32},
    {"I16", 16},
    {"U16", 16},
    {"I8", 8},
    {"U8", 8},
    {"BOOL", 8},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
});

// Where a tensor's bytes lie in the data.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
  std::string name;
};

std::string_view header_text(std::span<const std::byte> bytes, const std::string& file) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  require_not_lfs_pointer(text, file);
  require(text.size() >= kLengthBytes, file, " is truncated: it has only ", text.size(), " bytes");
  uint64_t length = 0;
  std::memcpy(&length, text.data(), kLengthBytes);
  require(length <= kMaxHeaderBytes, file, " is not a safetensors file: it claims a header of ",
          length, " bytes");
  require(length <= text.size() - kLengthBytes, file, " is truncated: its header needs ", length,
          " bytes, and ", text.size() - kLengthBytes, " follow");
  return text.substr(kLengthBytes, length);
}

std::vector<int64_t> read_counts(const json& entry, const char* key, const std::string& where) {
  const auto list = entry.find(key);
  require(list != entry.end() && list->is_array(), where, " has no \"", key, "\" list");
  std::vector<int64_t> counts;
  for (const json& item : *list) {
    const bool fits =
        item.is_number_unsigned() && item.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
    require(fits, where, ": \"", key, "\" must hold whole numbers from 0 to 2^63 - 1");
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

const StoredType& read_type(const json& entry, const std::string& where) {
  const auto value = entry.find("dtype");
  require(value != entry.end() && value->is_string(), where, " has no \"dtype\" string");
  const auto& name = value->get_ref<const std::string&>();
  for (const StoredType& type : kStoredTypes) {
    if (type.name == name) return type;
  }
  fail(ErrorCode::kInvalidArgument, where, " has the unknown dtype ", quoted_name(name));
}

// Even an empty tensor's other sizes must have a product that fits, since callers multiply them.
int64_t bytes_needed(const std::vector<int64_t>& shape, int element_bits,
                     const std::string& where) {
  int64_t bits = element_bits;
  for (const int64_t size : shape) {
    const bool overflows = __builtin_mul_overflow(bits, std::max<int64_t>(size, 1), &bits);
    require(!overflows, where, " has a shape whose size overflows");
  }
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  require(bits % 8 == 0, where, " does not fill a whole number of bytes");
  return bits / 8;
}

StoredTensor read_tensor(const json& entry, std::span<const std::byte> data,
                         const std::string& where) {
  require(entry.is_object(), where, " is not described by a JSON object");
  const StoredType& type = read_type(entry, where);
  std::vector<int64_t> shape = read_counts(entry, "shape", where);
  const std::vector<int64_t> offsets = read_counts(entry, "data_offsets", where);
  require(offsets.size() == 2 && offsets[0] <= offsets[1], where,
          ": \"data_offsets\" must be a begin and an end, in that order");
  const int64_t size = bytes_needed(shape, type.bits, where);
  require(offsets[1] - offsets[0] == size, where, " needs ", size,
          " bytes for its shape and dtype, but its offsets give ", offsets[1] - offsets[0]);
  require(offsets[1] <= std::ssize(data), where, " ends at byte ", offsets[1], " of only ",
          data.size(), ": the file is truncated");
  return {.stored_type = std::string(type.name),
          .dtype = type.dtype,
          .shape = std::move(shape),
          .bytes = data.subspan(offsets[0], size)};
}

void check_coverage(std::vector<Extent> extents, int64_t data_bytes, const std::string& file) {
  std::sort(extents.begin(), extents.end(), [](const Extent& a, const Extent& b) {
    return std::tie(a.begin, a.end, a.name) < std::tie(b.begin, b.end, b.name);
  });
  Extent previous;
  for (const Extent& extent : extents) {
    const std::string name = quoted_name(extent.name);
    require(extent.begin >= previous.end, file, ": tensor ", name, " overlaps tensor ",
            quoted_name(previous.name));
    require(extent.begin == previous.end, file, ": ", extent.begin - previous.end,
            " bytes before tensor ", name, " belong to no tensor");
    previous = extent;
  }
  require(previous.end == data_bytes, file, ": its last ", data_bytes - previous.end,
          " bytes belong to no tensor");
}

}  // namespace

std::map<std::string, StoredTensor> parse_safetensors(std::span<const std::byte> bytes,
                                                      const std::filesystem::path& file) {
  const std::string_view text = header_text(bytes, file);
  const json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  require(header.is_object(), file.string(),
          " is not a safetensors file: its header is not a JSON object");
  const std::span<const std::byte> data = bytes.subspan(kLengthBytes + text.size());

  std::map<std::string, StoredTensor> tensors;
  std::vector<Extent> extents;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == "__metadata__") continue;
    StoredTensor tensor =
        read_tensor(entry, data, concat(file.string(), ": tensor ", quoted_name(name)));
    tensor.file = file;
    const int64_t begin = tensor.bytes.data() - data.data();
    extents.push_back({begin, begin + std::ssize(tensor.bytes), name});
    tensors.emplace(name, std::move(tensor));
  }
  check_coverage(std::move(extents), std::ssize(data), file);
  return tensors;
}

void require_not_lfs_pointer(std::string_view bytes, const std::string& file) {
  require(!bytes.starts_with("version https://git-lfs"), file,
          " is a Git LFS pointer, not the weights: run `git lfs pull` in its folder");
}

}  // namespace outrider
