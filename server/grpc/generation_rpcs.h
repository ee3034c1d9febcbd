#pragma once

#include "outrider/v1/generation.grpc.pb.h"
#include "server/request/request_service.h"

namespace outrider {

// outrider.v1.Generation, as a thin adapter over the request path. No handler blocks.
class GenerationRpcs final : public v1::Generation::CallbackService {
 public:
  explicit GenerationRpcs(RequestService& service) : service_(service) {}

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      grpc::CallbackServerContext* context, const v1::GenerateRequest* request) override;
  grpc::ServerUnaryReactor* Tokenize(grpc::CallbackServerContext* context,
                                     const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override;
  grpc::ServerUnaryReactor* Detokenize(grpc::CallbackServerContext* context,
                                       const v1::DetokenizeRequest* request,
                                       v1::DetokenizeResponse* response) override;
  grpc::ServerUnaryReactor* GetServerInfo(grpc::CallbackServerContext* context,
                                          const v1::GetServerInfoRequest* request,
                                          v1::GetServerInfoResponse* response) override;

 private:
  grpc::ServerUnaryReactor* answer(grpc::CallbackServerContext* context, size_t request_bytes,
                                   std::function<void(const ServedModel&)> fill_response);

  RequestService& service_;
};

}  // namespace outrider
