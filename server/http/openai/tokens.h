#pragma once

#include "server/http/api/endpoint.h"

namespace outrider {

ApiCall answer_tokenize(JsonField& body, const ServedModel& model);    // vLLM's /tokenize
ApiCall answer_detokenize(JsonField& body, const ServedModel& model);  // and /detokenize

}  // namespace outrider
