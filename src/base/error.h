#pragma once

#include "base/format.h"
#include "suri/error.h"

namespace suri {

[[noreturn]] void fail_erased(fmt::string_view pattern, fmt::format_args arguments);

/// Throws `Error` with a one-line message. For bad input; our own bugs are assertions.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  fail_erased(pattern, fmt::make_format_args(arguments...));
}

}  // namespace suri
