#include "server/grpc/generation_rpcs.h"

#include <grpc/grpc.h>

#include "server/grpc/messages.h"
#include "server/grpc/request_parser.h"
#include "server/grpc/status.h"
#include "server/grpc/stream_writer.h"
#include "server/request/prepare.h"

namespace outrider {
namespace {

grpc::Status authenticate(const grpc::CallbackServerContext& call, const ApiKey& api_key) {
  const auto found = call.client_metadata().find("authorization");
  const grpc::string_ref value = found != call.client_metadata().end() ? found->second : "";
  if (api_key.admits({value.data(), value.size()})) return grpc::Status::OK;
  return {grpc::StatusCode::UNAUTHENTICATED, std::string(kApiKeyRefusal)};
}

// What a call holds after its last token, until its client has that, counted as tokens.
constexpr size_t kEndedCallTokens = 512;

size_t tokens_and_alternatives(const v1::GenerateResponse& response) {
  size_t count = response.token_ids_size() + response.prompt_token_ids_size();
  for (const auto& logprobs : response.prompt_logprobs()) count += 1 + logprobs.top_size();
  for (const auto& logprobs : response.logprobs()) count += logprobs.top_size();
  return count;
}

// Finishing would wait behind the write that the client does not take.
void cut_off_call(grpc_call* call, const Error& cause) {
  const auto code = static_cast<grpc_status_code>(status_of(cause).error_code());
  grpc_call_cancel_with_status(call, code, cause.what(), nullptr);
}

// Counts its response as unread until the call is over, and then deletes itself.
class TextCall final : public grpc::ServerUnaryReactor {
 public:
  TextCall(RequestService& service, grpc_call* call)
      : unread_(service.unread_replies(), std::bind_front(cut_off_call, call)) {}

  void answer(const google::protobuf::Message& response) {
    unread_.add(bytes_as_tokens(response.SpaceUsedLong() + response.ByteSizeLong()));
    Finish(grpc::Status::OK);
  }

 private:
  void OnDone() override { delete this; }

  UnreadReplies::Share unread_;
};

class GenerateStream final : public StreamWriter<v1::GenerateResponse> {
 public:
  GenerateStream(RequestService& service, const v1::GenerateRequest& request, grpc_call* call)
      : StreamWriter(merge_responses),
        with_prompt_ids_(request.return_prompt_token_ids()),
        unread_(service.unread_replies(), std::bind_front(cut_off_call, call)),
        ticket_(service.generate(counted(from_message(request)),
                                 [this](const ReplyChunk& c) { send(c); })) {}

  // Also called when the deadline passes.
  void OnCancel() override {
    ticket_.cancel();
    StreamWriter::OnCancel();
  }

 private:
  GenerationRequest counted(GenerationRequest request) {
    unread_.add(bytes_as_tokens(lasting_bytes(request)));
    return request;
  }

  void send(const ReplyChunk& chunk) {
    for (v1::GenerateResponse& response : to_messages(chunk, with_prompt_ids_)) {
      unread_.add(tokens_and_alternatives(response) +
                  (response.has_usage() ? kEndedCallTokens : 0));
      write(std::move(response));
    }
    if (chunk.is_last()) finish(chunk.error ? status_of(*chunk.error) : grpc::Status::OK);
  }

  void on_written(const v1::GenerateResponse& response) override {
    unread_.remove(tokens_and_alternatives(response));
  }

  bool with_prompt_ids_;
  UnreadReplies::Share unread_;
  Ticket ticket_;
};

}  // namespace

template <class Request, class Response, class Fill>
void GenerationRpcs::add_text_call(std::string_view method, Fill fill) {
  // gRPC keeps the context and the response alive until Finish().
  add_unary<Response>(
      method, [this, fill](Context* context, const Bytes* bytes, Response* response) {
        auto* reactor = new TextCall(service_, context->c_call());
        if (const grpc::Status status = authenticate(*context, api_key_); !status.ok()) {
          reactor->Finish(status);
          return reactor;
        }
        try {
          const ServedModel& model = service_.model();
          auto request = parse_request<Request>(*bytes);
          const size_t size = request.SpaceUsedLong();
          service_.text_workers().run(size, [=, &model, asked = std::move(request)] {
            try {
              if (context->IsCancelled()) return reactor->Finish(grpc::Status::CANCELLED);
              fill(asked, model, *response);
              reactor->answer(*response);
            } catch (const std::exception& cause) {
              reactor->Finish(status_of(cause));
            }
          });
        } catch (const std::exception& cause) {
          reactor->Finish(status_of(cause));
        }
        return reactor;
      });
}

GenerationRpcs::GenerationRpcs(RequestService& service, const ApiKey& api_key)
    : ByteService(v1::Generation::service_full_name()), service_(service), api_key_(api_key) {
  add_stream<v1::GenerateResponse>("Generate", [this](Context* context, const Bytes* bytes) {
    return generate(context, *bytes);
  });
  add_text_call<v1::TokenizeRequest, v1::TokenizeResponse>(
      "Tokenize", [](const auto& request, const ServedModel& model, auto& response) {
        const auto ids = tokenize(request.text(), request.add_special_tokens(), model);
        response.mutable_ids()->Add(ids.begin(), ids.end());
      });
  add_text_call<v1::DetokenizeRequest, v1::DetokenizeResponse>(
      "Detokenize", [](const auto& request, const ServedModel& model, auto& response) {
        const std::span<const TokenId> ids(request.ids().data(), request.ids().size());
        response.set_text(detokenize(ids, model));
      });
  add_text_call<v1::GetServerInfoRequest, v1::GetServerInfoResponse>(
      "GetServerInfo", [this](const auto& /*request*/, const ServedModel& model, auto& response) {
        response = describe_server(model, service_.engine());
      });
}

grpc::ServerWriteReactor<v1::GenerateResponse>* GenerationRpcs::generate(Context* context,
                                                                         const Bytes& bytes) {
  using Refusal = RefusedStream<v1::GenerateResponse>;
  if (const grpc::Status status = authenticate(*context, api_key_); !status.ok()) {
    return new Refusal(status);
  }
  try {
    return new GenerateStream(service_, parse_request<v1::GenerateRequest>(bytes),
                              context->c_call());
  } catch (const std::exception& cause) {
    service_.metrics().count_refusal(as_error(cause).code());
    return new Refusal(status_of(cause));
  }
}

}  // namespace outrider
