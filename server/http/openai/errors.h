#pragma once

#include "server/http/api/errors.h"
#include "server/json/tree.h"

namespace outrider {

JsonTree openai_error(const ApiError& error);

}  // namespace outrider
