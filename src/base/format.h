#pragma once

// Only fmt's small front half is included here. Its back half costs seconds to compile, and is
// built once, in format.cpp.
#define FMT_ASSERT(condition, message) static_cast<void>(0)
#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace suri {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

struct FormatFunction {
  template <class... Args>
  std::string operator()(fmt::format_string<const Args&...> pattern,
                         const Args&... arguments) const {
    return format_erased(pattern, fmt::make_format_args(arguments...));
  }
};

/// An object, because a call to a function would also find `std::format` through its arguments.
inline constexpr FormatFunction format;  // NOLINT(readability-identifier-naming)

/// "512 B", "1.50 GiB".
std::string format_bytes(uint64_t bytes);

/// Two lower-case digits for each byte.
std::string in_hexadecimal(std::string_view bytes);

/// `text` with its control characters escaped, so that names from a file cannot drive a terminal.
std::string printable(std::string_view text);

}  // namespace suri
