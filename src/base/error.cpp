#include "base/error.h"

#include <cerrno>
#include <system_error>

#include "suri/cancel.h"

namespace suri {

void fail_erased(fmt::string_view pattern, fmt::format_args arguments) {
  // Callers catch errors to say where they arose, which would otherwise disguise a cancellation.
  CancelScope::check();
  throw Error(printable(format_erased(pattern, arguments)));
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace suri
