#pragma once

#include "outrider/v1/generation.grpc.pb.h"
#include "server/access/api_key.h"
#include "server/grpc/byte_service.h"
#include "server/request/request_service.h"

namespace outrider {

// outrider.v1.Generation, as a thin adapter over the request path. No handler blocks.
class GenerationRpcs final : public ByteService {
 public:
  GenerationRpcs(RequestService& service, const ApiKey& api_key);

 private:
  grpc::ServerWriteReactor<v1::GenerateResponse>* generate(Context* context, const Bytes& bytes);

  // Adds a unary call, which fill(request, model, response) answers on a text worker.
  template <class Request, class Response, class Fill>
  void add_text_call(std::string_view method, Fill fill);

  RequestService& service_;
  ApiKey api_key_;
};

}  // namespace outrider
