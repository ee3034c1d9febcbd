// The input is a config.json.

#include "engine/checkpoint/formats/quantization_config.h"
#include "tests/fuzz/target.h"
#include "tests/support/temp_folder.h"

namespace outrider {

// The readers of the weights divide by these sizes, and the kernels rely on their multiples.
void fuzz(std::string_view input) {
  static const TempFolder folder;
  folder.write("config.json", input);
  const QuantizationConfig config = read_quantization_config(folder.path());
  for (const ScaleBlock& block : config.blocks) {
    check_property(config.is_fp8 && block.rows > 0 && block.cols > 0, "a block has a size");
  }
  for (const FourBitScheme& scheme : config.four_bit) {
    const int group = scheme.group_cols;
    const int fp4_group = scheme.format == FourBitFormat::kNvfp4 ? kNvfp4Group : kMxfp4Group;
    check_property(scheme.is_integer() ? group >= 0 && group % kMinInt4Group == 0
                                       : group == fp4_group && !scheme.has_zero_points,
                   "a group suits its format");
  }
}

}  // namespace outrider
