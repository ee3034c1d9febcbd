#include "server/grpc/request_parser.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include "core/error.h"

namespace outrider {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::io::CodedInputStream;

// Several times what the other limits admit, so that a request just past one hears of that one.
constexpr int kMaxWireObjects = 1 << 17;

constexpr std::string_view kMalformed = "the request is not a valid GenerateRequest";

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

bool skip_number(CodedInputStream& input, WireType type) {
  uint64_t ignored = 0;
  if (type == WireType::kVarint) return input.ReadVarint64(&ignored);
  if (type == WireType::kFixed64) return input.Skip(sizeof(uint64_t));
  return type == WireType::kFixed32 && input.Skip(sizeof(uint32_t));
}

// Counts every field but the numbers of a list, which parsing stores compactly.
// No message of the schema holds its own kind, which bounds the recursion.
void count_objects(CodedInputStream& input, const Descriptor& message, int& objects) {
  while (const uint32_t tag = input.ReadTag()) {
    const auto* field = message.FindFieldByNumber(static_cast<int>(tag >> 3));
    const auto type = static_cast<WireType>(tag & 7);
    const bool is_list_item =
        field != nullptr && field->is_packable() && type != WireType::kDelimited;
    objects += is_list_item ? 0 : 1;
    require(objects <= kMaxWireObjects,
            field != nullptr ? field->name().c_str() : "an unknown field",
            " takes the request past the limit of ", kMaxWireObjects, " fields");
    if (type != WireType::kDelimited) {
      require(skip_number(input, type), kMalformed);
      continue;
    }
    int length = 0;
    require(input.ReadVarintSizeAsInt(&length), kMalformed);
    if (field == nullptr || field->message_type() == nullptr) {
      require(input.Skip(length), kMalformed);
      continue;
    }
    const CodedInputStream::Limit outer = input.PushLimit(length);
    count_objects(input, *field->message_type(), objects);
    input.PopLimit(outer);
  }
}

}  // namespace

v1::GenerateRequest parse_generate_request(const grpc::ByteBuffer& bytes) {
  grpc::Slice slice;
  require(bytes.DumpToSingleSlice(&slice).ok(), kMalformed);
  const auto size = static_cast<int>(slice.size());
  CodedInputStream input(slice.begin(), size);
  int objects = 0;
  count_objects(input, *v1::GenerateRequest::descriptor(), objects);
  v1::GenerateRequest request;
  require(request.ParseFromArray(slice.begin(), size), kMalformed);
  return request;
}

}  // namespace outrider
