#pragma once

#include "outrider/v1/generation.grpc.pb.h"
#include "server/access/api_key.h"
#include "server/request/request_service.h"

namespace outrider {

// outrider.v1.Generation, as a thin adapter over the request path. No handler blocks.
class GenerationRpcs final : public v1::Generation::CallbackService {
 public:
  GenerationRpcs(RequestService& service, const ApiKey& api_key);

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
  grpc::ServerWriteReactor<v1::GenerateResponse>* generate(grpc::CallbackServerContext* context,
                                                           const grpc::ByteBuffer& request);
  grpc::ServerUnaryReactor* answer(grpc::CallbackServerContext* context, size_t request_bytes,
                                   std::function<void(const ServedModel&)> fill_response);

  RequestService& service_;
  ApiKey api_key_;
};

}  // namespace outrider
