#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#pragma GCC visibility push(default)
namespace suri {

enum class LogLevel { info, warning };

/// Receives one line at a time, without control characters or a newline, from any thread.
using LogHandler = std::function<void(LogLevel, std::string_view message)>;

/// Replaces the default handler, which prints warnings to standard error.
void set_log_handler(LogHandler handler);

/// Follows a long task, such as a download, in bytes. The last call has `done == total`. Throwing
/// from it abandons the task.
using Progress = std::function<void(std::string_view task, uint64_t done, uint64_t total)>;

}  // namespace suri
#pragma GCC visibility pop
