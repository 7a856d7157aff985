#pragma once

#include <memory>
#include <thread>

#include "server/http/request_record.h"
#include "server/models/model_catalog.h"

namespace suri::server {

/// Writes a line for each request, with none of its text. That is done on a thread of its own, so
/// that a log which nobody reads holds up no reply; lines are then dropped, and counted.
class RequestLog {
 public:
  explicit RequestLog(Note note);
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;
  /// Gives the last lines a moment to be written.
  ~RequestLog();

  /// From any thread.
  void add(const RequestRecord& record);

 private:
  struct Lines;

  std::shared_ptr<Lines> lines_;
  std::thread writer_;
};

}  // namespace suri::server
