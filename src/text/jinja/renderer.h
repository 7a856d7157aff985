#pragma once

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"
#include "text/marked_text.h"

namespace suri::jinja {

/// Runs a template's statements. Throws `Error` with the line when one fails.
MarkedText render(const Template& parsed, const Dict& variables);

}  // namespace suri::jinja
