#include "core/descriptor.h"

#include <unistd.h>

namespace outrider {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

}  // namespace outrider
