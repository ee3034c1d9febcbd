#include "core/device.h"

namespace outrider {

void Device::download(void* destination, const void* source, size_t bytes) {
  copy(destination, source, bytes);
  synchronize();
}

}  // namespace outrider
