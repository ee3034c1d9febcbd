#include "server/grpc/request_parser.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "core/error.h"
#include "server/grpc/byte_service.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

using google::protobuf::io::CodedInputStream;

// Several times what the other limits admit, so that a request just past one hears of that one.
constexpr int kMaxWireObjects = 1 << 17;

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

bool skip_number(CodedInputStream& input, WireType type) {
  uint64_t ignored = 0;
  if (type == WireType::kVarint) return input.ReadVarint64(&ignored);
  if (type == WireType::kFixed64) return input.Skip(sizeof(uint64_t));
  return type == WireType::kFixed32 && input.Skip(sizeof(uint32_t));
}

// Counts every field but the numbers of a list, which parsing stores compactly. Returns whether the
// bytes are well formed. No message of the schemas holds its own kind, which bounds the recursion.
bool count_objects(CodedInputStream& input, const google::protobuf::Descriptor& message,
                   int& objects) {
  while (const uint32_t tag = input.ReadTag()) {
    const auto* field = message.FindFieldByNumber(static_cast<int>(tag >> 3));
    const auto type = static_cast<WireType>(tag & 7);
    const bool is_list_item = field != nullptr && field->is_packable() && type == WireType::kVarint;
    objects += is_list_item ? 0 : 1;
    require(objects <= kMaxWireObjects,
            field != nullptr ? field->name().c_str() : "an unknown field",
            " takes the request past the limit of ", kMaxWireObjects, " fields");
    if (type != WireType::kDelimited) {
      if (!skip_number(input, type)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    if (field == nullptr || field->message_type() == nullptr) {
      if (!input.Skip(length)) return false;
      continue;
    }
    const CodedInputStream::Limit outer = input.PushLimit(length);
    if (!count_objects(input, *field->message_type(), objects)) return false;
    input.PopLimit(outer);
  }
  return true;
}

// Takes gzip and deflate, which are all that gRPC offers.
grpc::Slice inflate(const grpc::Slice& compressed) {
  google::protobuf::io::ArrayInputStream source(compressed.begin(),
                                                static_cast<int>(compressed.size()));
  google::protobuf::io::GzipInputStream stream(&source);
  std::string bytes;
  const void* part = nullptr;
  for (int size = 0; stream.Next(&part, &size);) {
    if (bytes.size() + size > kMaxMessageBytes) {
      fail(ErrorCode::kResourceExhausted, "the request inflates to more than ", kMaxMessageBytes,
           " bytes");
    }
    bytes.append(static_cast<const char*>(part), size);
  }
  require(stream.ZlibErrorCode() == Z_STREAM_END, "the request's compression is broken");
  return {bytes};
}

}  // namespace

void parse_request(const grpc::ByteBuffer& bytes, google::protobuf::Message& request) {
  const google::protobuf::Descriptor& kind = *request.GetDescriptor();
  grpc::Slice slice;
  require(bytes.DumpToSingleSlice(&slice).ok(), "the call has no ", kind.name());
  if (is_compressed(bytes)) slice = inflate(slice);
  const auto size = static_cast<int>(slice.size());
  CodedInputStream input(slice.begin(), size);
  int objects = 0;
  require(count_objects(input, kind, objects) && request.ParseFromArray(slice.begin(), size),
          "the request is not a valid ", kind.name());
}

}  // namespace outrider
