#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace suri {
struct Summary;
}

namespace suri::server {

/// What became of one request. A worker and the I/O thread may both have it, but write different
/// fields, and it is read only when both have let go.
struct RequestRecord {
  /// Counts a finished generation, but for its prompt's length.
  void add(const Summary& summary);

  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
  /// Empty if the header could not be read.
  std::string method;
  std::string path;
  /// Zero if no response was begun.
  int status = 0;
  /// Why it failed, even if that was after the status had been sent.
  std::string error;

  std::string model;
  /// These are sums over the request's choices or inputs.
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int generations = 0;
  double prompt_seconds = 0;
  double generation_seconds = 0;
};

}  // namespace suri::server
