#include "server/grpc/reflection_rpcs.h"

#include <google/protobuf/descriptor.pb.h>

#include "grpc/reflection/v1/reflection.grpc.pb.h"
#include "grpc/reflection/v1alpha/reflection.grpc.pb.h"
#include "server/grpc/request_parser.h"
#include "server/grpc/status.h"

namespace outrider {
namespace {

using Question = grpc::reflection::v1alpha::ServerReflectionRequest;
using Answer = grpc::reflection::v1alpha::ServerReflectionResponse;

constexpr const char* kReflectionV1 = grpc::reflection::v1::ServerReflection::service_full_name();
constexpr const char* kReflectionV1Alpha =
    grpc::reflection::v1alpha::ServerReflection::service_full_name();

void decline(grpc::StatusCode code, const char* reason, Answer& answer) {
  answer.mutable_error_response()->set_error_code(code);
  answer.mutable_error_response()->set_error_message(reason);
}

// A client asks for a file's imports by name if it lacks them.
void describe_file(const google::protobuf::FileDescriptor* file, Answer& answer) {
  if (file == nullptr) return decline(grpc::NOT_FOUND, "no such file or symbol", answer);
  google::protobuf::FileDescriptorProto description;
  file->CopyTo(&description);
  answer.mutable_file_descriptor_response()->add_file_descriptor_proto(
      description.SerializeAsString());
}

// The schemas are proto3, so no message has an extension.
Answer answer_to(Question question, const std::vector<std::string>& services) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  Answer answer;
  if (question.has_list_services()) {
    for (const std::string& name : services) {
      answer.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (question.has_file_by_filename()) {
    describe_file(pool.FindFileByName(question.file_by_filename()), answer);
  } else if (question.has_file_containing_symbol()) {
    describe_file(pool.FindFileContainingSymbol(question.file_containing_symbol()), answer);
  } else if (question.has_file_containing_extension()) {
    decline(grpc::NOT_FOUND, "no such extension", answer);
  } else if (!question.has_all_extension_numbers_of_type()) {
    decline(grpc::UNIMPLEMENTED, "the request asks for nothing known", answer);
  } else if (const auto* type =
                 pool.FindMessageTypeByName(question.all_extension_numbers_of_type())) {
    answer.mutable_all_extension_numbers_response()->set_base_type_name(type->full_name());
  } else {
    decline(grpc::NOT_FOUND, "no such type", answer);
  }
  answer.set_valid_host(question.host());
  *answer.mutable_original_request() = std::move(question);
  return answer;
}

// Reads a question only once the answer before it is out. It deletes itself when the call is over.
class ReflectionCall final : public grpc::ServerBidiReactor<grpc::ByteBuffer, Answer> {
 public:
  explicit ReflectionCall(const std::vector<std::string>& services) : services_(services) {
    StartRead(&question_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    try {
      answer_ = answer_to(parse_request<Question>(question_), services_);
    } catch (const std::exception& cause) {
      return Finish(status_of(cause));
    }
    StartWrite(&answer_);
  }

  void OnWriteDone(bool ok) override {
    ok ? StartRead(&question_) : Finish(grpc::Status::CANCELLED);
  }
  void OnDone() override { delete this; }

  const std::vector<std::string>& services_;
  grpc::ByteBuffer question_;
  Answer answer_;
};

}  // namespace

ReflectionRpcs::ReflectionRpcs(Version version, std::vector<std::string> services)
    : ByteService(version == Version::kV1 ? kReflectionV1 : kReflectionV1Alpha),
      services_(std::move(services)) {
  services_.insert(services_.end(), {kReflectionV1, kReflectionV1Alpha});
  // Naming a symbol of the generated file makes the linker keep its descriptor. Clang would drop a
  // static variable, even a volatile one.
  [[maybe_unused]] const auto* const volatile kept =
      &descriptor_table_grpc_2freflection_2fv1_2freflection_2eproto;
  add_dialogue<Answer>("ServerReflectionInfo",
                       [this](Context*) { return new ReflectionCall(services_); });
}

}  // namespace outrider
