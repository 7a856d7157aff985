#pragma once

#include "base/format.h"
#include "suri/log.h"

namespace suri {

void log_line(LogLevel level, std::string_view message);

template <class... Args>
void inform(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  log_line(LogLevel::info, format_erased(pattern, fmt::make_format_args(arguments...)));
}

template <class... Args>
void warn(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  log_line(LogLevel::warning, format_erased(pattern, fmt::make_format_args(arguments...)));
}

}  // namespace suri
