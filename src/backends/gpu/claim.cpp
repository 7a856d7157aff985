#include "backends/gpu/claim.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

namespace suri::gpu {
namespace {

struct Claims {
  std::mutex mutex;
  std::vector<const Claim*> all;
};

Claims& claims() {
  // It is never destroyed, as a model may be in a static variable too.
  static auto* const instance = new Claims;
  return *instance;
}

}  // namespace

Claim::Claim(const Driver& driver) : driver_(&driver), device_(card_in(driver.name())) {
  const std::lock_guard lock(claims().mutex);
  claims().all.push_back(this);
}

Claim::~Claim() {
  const std::lock_guard lock(claims().mutex);
  std::erase(claims().all, this);
}

void Claim::set(uint64_t lasting, uint64_t passing) {
  const std::lock_guard lock(claims().mutex);
  lasting_ = lasting;
  passing_ = passing;
}

uint64_t Claim::unclaimed_bytes(const Driver& driver) {
  const std::string device = card_in(driver.name());
  uint64_t claimed = 0;
  std::map<const Driver*, uint64_t> passing;
  {
    const std::lock_guard lock(claims().mutex);
    for (const Claim* claim : claims().all) {
      if (claim->device_ != device) continue;
      claimed += claim->lasting_;
      passing[claim->driver_] = std::max(passing[claim->driver_], claim->passing_);
    }
  }
  for (const auto& [owner, bytes] : passing) claimed += bytes;
  // This is asked last, so that what a cache takes meanwhile counts twice rather than not at all.
  const uint64_t free = driver.free_bytes();
  return free - std::min(free, claimed);
}

}  // namespace suri::gpu
