#include "base/log.h"

#include <cstdio>
#include <mutex>
#include <utility>

namespace suri {
namespace {

struct Sink {
  std::mutex mutex;
  LogHandler handler;
};

Sink& sink() {
  static Sink instance;
  return instance;
}

}  // namespace

void set_log_handler(LogHandler handler) {
  const std::lock_guard lock(sink().mutex);
  sink().handler = std::move(handler);
}

void log_line(LogLevel level, std::string_view message) {
  const std::string line = printable(message);
  const std::lock_guard lock(sink().mutex);
  if (sink().handler) {
    sink().handler(level, line);
  } else if (level == LogLevel::warning) {
    std::fprintf(stderr, "suri: warning: %s\n", line.c_str());
  }
}

}  // namespace suri
