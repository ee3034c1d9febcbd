#include "tests/support/safetensors_writer.h"

#include <fstream>
#include <iomanip>

#include "core/error.h"

namespace outrider {
namespace {

const char* stored_type_of(DType dtype) {
  if (dtype == DType::kFloat32) return "F32";
  return dtype == DType::kBFloat16 ? "BF16" : "F16";
}

std::string header_entry(const NamedTensor& tensor, DType dtype, size_t begin, size_t end) {
  std::string shape;
  int64_t elements = 1;
  for (const int64_t size : tensor.shape) {
    shape += concat(shape.empty() ? "" : ",", size);
    elements *= size;
  }
  ensure(elements == std::ssize(tensor.values), tensor.name, ": the values do not fit the shape");
  return concat(std::quoted(tensor.name), R"(:{"dtype":")", stored_type_of(dtype), R"(","shape":[)",
                shape, R"(],"data_offsets":[)", begin, ",", end, "]}");
}

}  // namespace

void write_safetensors(const std::filesystem::path& file, const std::vector<NamedTensor>& tensors,
                       DType dtype) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const NamedTensor& tensor : tensors) {
    const size_t begin = data.size();
    data.resize(begin + tensor.values.size() * size_of(dtype));
    from_float(tensor.values, data.data() + begin, dtype);
    header += "," + header_entry(tensor, dtype, begin, data.size());
  }
  std::ofstream out(file, std::ios::binary);
  out << safetensors_bytes(header + "}", data) << std::flush;
  ensure(out.good(), "cannot write ", file.string());
}

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

}  // namespace outrider
