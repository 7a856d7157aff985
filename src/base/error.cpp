#include "base/error.h"

#include "suri/cancel.h"

namespace suri {

void fail_erased(fmt::string_view pattern, fmt::format_args arguments) {
  // Callers catch errors to say where they arose, which would otherwise disguise a cancellation.
  CancelScope::check();
  throw Error(printable(format_erased(pattern, arguments)));
}

}  // namespace suri
