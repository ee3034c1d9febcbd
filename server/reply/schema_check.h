#pragma once

#include "server/json/field.h"

namespace outrider {

// XGrammar passes over some keywords of JSON Schema in silence. This returns a schema that it does
// enforce, whose every value is valid under the given one, or refuses the keyword by its path.
// Annotations are dropped, so schemas that differ only in those share a compiled grammar.
JsonTree enforceable_schema(const JsonField& schema);

// In XML a parameter's string has no quotes, and one with a pattern or a bound on its length could
// run on past its closing tag. `enforceable` is what the function above made of `field`.
void require_enforceable_as_xml(const JsonField& field, const JsonTree& enforceable);

// Gemma writes keys without quotes, so not every name can be read back.
void require_enforceable_as_gemma(const JsonField& field, const JsonTree& enforceable);

}  // namespace outrider
