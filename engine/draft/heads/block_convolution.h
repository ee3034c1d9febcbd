#pragma once

#include "core/device.h"
#include "engine/ops/activations.h"

namespace outrider {

// DFlash 2's causal convolution along the rows of each block, with a filter of its own for each
// row:
//   out[i, c] = sum over t of (base[t, c] + delta[i, t, c / group_size]) * in[i - t, c]
// Here a tap is an element of the filter. Those that would reach before the block's first row are
// left out.
struct BlockConvolutionArgs {
  Matrix in;     // [blocks * block_rows, hidden]
  Matrix base;   // [taps, hidden]
  Matrix delta;  // [in.rows, any]; from delta_column on, a row holds [taps, hidden / group_size]
  int delta_column = 0;
  int group_size = 0;
  int block_rows = 0;
  Activations out;  // like `in`, and not the same memory
};

void convolve_blocks(Device& device, const BlockConvolutionArgs& args);
void cuda_convolve_blocks(Device& device, const BlockConvolutionArgs& args);

}  // namespace outrider
