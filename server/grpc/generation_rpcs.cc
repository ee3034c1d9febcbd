#include "server/grpc/generation_rpcs.h"

#include "server/grpc/messages.h"
#include "server/grpc/request_parser.h"
#include "server/grpc/stream_writer.h"

namespace outrider {
namespace {

grpc::StatusCode status_code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return grpc::StatusCode::INVALID_ARGUMENT;
    case ErrorCode::kResourceExhausted: return grpc::StatusCode::RESOURCE_EXHAUSTED;
    case ErrorCode::kUnavailable: return grpc::StatusCode::UNAVAILABLE;
    case ErrorCode::kInternal: break;
  }
  return grpc::StatusCode::INTERNAL;
}

grpc::Status status_of(const std::exception& exception) {
  const Error error = as_error(exception);
  return {status_code_of(error.code()), error.what()};
}

grpc::Status authenticate(const grpc::CallbackServerContext& call, const ApiKey& api_key) {
  const auto found = call.client_metadata().find("authorization");
  const grpc::string_ref value = found != call.client_metadata().end() ? found->second : "";
  if (api_key.admits({value.data(), value.size()})) return grpc::Status::OK;
  return {grpc::StatusCode::UNAUTHENTICATED, std::string(kApiKeyRefusal)};
}

class RefusedStream final : public StreamWriter<v1::GenerateResponse> {
 public:
  explicit RefusedStream(const grpc::Status& status) : StreamWriter(merge_responses) {
    finish(status);
  }
};

class GenerateStream final : public StreamWriter<v1::GenerateResponse> {
 public:
  GenerateStream(RequestService& service, const v1::GenerateRequest& request)
      : StreamWriter(merge_responses),
        ticket_(service.generate(from_message(request), [this](const ReplyChunk& c) { send(c); })) {
  }

  // Also called when the deadline passes.
  void OnCancel() override {
    ticket_->cancel();
    StreamWriter::OnCancel();
  }

 private:
  void send(const ReplyChunk& chunk) {
    if (!chunk.tokens.empty() || chunk.summary) write(to_message(chunk));
    if (chunk.is_last()) finish(chunk.error ? status_of(*chunk.error) : grpc::Status::OK);
  }

  Ticket ticket_;
};

}  // namespace

// Generate's handler is the generated one, except that it gets the request's bytes unparsed.
GenerationRpcs::GenerationRpcs(RequestService& service, const ApiKey& api_key)
    : service_(service), api_key_(api_key) {
  using Handler =
      grpc::internal::CallbackServerStreamingHandler<grpc::ByteBuffer, v1::GenerateResponse>;
  const auto* methods = v1::GenerateRequest::descriptor()->file()->FindServiceByName("Generation");
  MarkMethodCallback(
      methods->FindMethodByName("Generate")->index(),
      new Handler([this](auto* context, auto* request) { return generate(context, *request); }));
}

grpc::ServerWriteReactor<v1::GenerateResponse>* GenerationRpcs::generate(
    grpc::CallbackServerContext* context, const grpc::ByteBuffer& request) {
  if (const grpc::Status status = authenticate(*context, api_key_); !status.ok()) {
    return new RefusedStream(status);
  }
  try {
    return new GenerateStream(service_, parse_generate_request(request));
  } catch (const std::exception& cause) {
    service_.metrics().count_refusal(as_error(cause).code());
    return new RefusedStream(status_of(cause));
  }
}

grpc::ServerUnaryReactor* GenerationRpcs::Tokenize(grpc::CallbackServerContext* context,
                                                   const v1::TokenizeRequest* request,
                                                   v1::TokenizeResponse* response) {
  return answer(context, request->text().size(), [=](const ServedModel& model) {
    const auto ids = tokenize(request->text(), request->add_special_tokens(), model);
    response->mutable_ids()->Add(ids.begin(), ids.end());
  });
}

grpc::ServerUnaryReactor* GenerationRpcs::Detokenize(grpc::CallbackServerContext* context,
                                                     const v1::DetokenizeRequest* request,
                                                     v1::DetokenizeResponse* response) {
  const std::span<const TokenId> ids(request->ids().data(), request->ids().size());
  return answer(context, ids.size_bytes(),
                [=](const ServedModel& model) { response->set_text(detokenize(ids, model)); });
}

grpc::ServerUnaryReactor* GenerationRpcs::GetServerInfo(grpc::CallbackServerContext* context,
                                                        const v1::GetServerInfoRequest* /*request*/,
                                                        v1::GetServerInfoResponse* response) {
  return answer(context, 0, [this, response](const ServedModel& model) {
    *response = describe_server(model, service_.engine());
  });
}

// gRPC keeps the context and both messages alive until Finish().
grpc::ServerUnaryReactor* GenerationRpcs::answer(
    grpc::CallbackServerContext* context, size_t request_bytes,
    std::function<void(const ServedModel&)> fill_response) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  if (const grpc::Status status = authenticate(*context, api_key_); !status.ok()) {
    reactor->Finish(status);
    return reactor;
  }
  try {
    const ServedModel& model = service_.model();
    service_.text_workers().run(request_bytes, [=, &model, fill = std::move(fill_response)] {
      try {
        if (context->IsCancelled()) return reactor->Finish(grpc::Status::CANCELLED);
        fill(model);
        reactor->Finish(grpc::Status::OK);
      } catch (const std::exception& cause) {
        reactor->Finish(status_of(cause));
      }
    });
  } catch (const std::exception& cause) {
    reactor->Finish(status_of(cause));
  }
  return reactor;
}

}  // namespace outrider
