#include "engine/step/make_drafter.h"

#include "engine/draft/assistant_head.h"
#include "engine/draft/block_head.h"
#include "engine/draft/chain_head.h"
#include "engine/draft/draft_model.h"
#include "engine/draft/lookup.h"
#include "engine/step/specs.h"

namespace outrider {
namespace {

std::unique_ptr<Drafter> make_model_drafter(const DrafterParts& parts) {
  switch (parts.config.speculation.method) {
    case DraftMethod::kDraftModel:
      return std::make_unique<DraftModel>(parts, draft_model_spec(parts.config));
    case DraftMethod::kMtp:
    case DraftMethod::kEagle3: {
      const HeadSpec spec = head_spec(parts.config);
      if (spec.head.is_assistant) return std::make_unique<AssistantHead>(parts, spec);
      return std::make_unique<ChainHead>(parts, spec);
    }
    case DraftMethod::kDflash:
    case DraftMethod::kDspark: return std::make_unique<BlockHead>(parts, head_spec(parts.config));
    case DraftMethod::kNone:
    case DraftMethod::kNgram: break;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<Drafter> make_drafter(const DrafterParts& parts) {
  std::unique_ptr<Drafter> drafter = make_model_drafter(parts);
  if (!parts.config.speculation.lookup) return drafter;
  return make_lookup(parts.backend.device, parts.config, std::move(drafter));
}

}  // namespace outrider
