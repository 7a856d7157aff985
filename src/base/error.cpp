#include "base/error.h"

#include <cerrno>
#include <system_error>

namespace suri {

void fail_erased(fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(printable(format_erased(pattern, arguments)));
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace suri
