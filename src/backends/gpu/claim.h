#pragma once

#include <cstdint>
#include <string>

#include "backends/gpu/driver.h"

namespace suri::gpu {

/// Memory that a segment was planned to have, but has not yet taken. No other model of this process
/// is offered it.
class Claim {
 public:
  explicit Claim(const Driver& driver);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  /// `passing` bytes are needed only for a moment, by one of a driver's segments at a time.
  void set(uint64_t lasting, uint64_t passing);

  /// The device's free memory, less the claims of all that have opened it.
  static uint64_t unclaimed_bytes(const Driver& driver);

 private:
  const Driver* driver_;
  std::string device_;
  uint64_t lasting_ = 0;
  uint64_t passing_ = 0;
};

}  // namespace suri::gpu
