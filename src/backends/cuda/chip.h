#pragma once

#include <string_view>

namespace suri::cuda {

/// What the choice of kernels depends on.
struct Chip {
  /// The compute capability: 86 for 8.6.
  int sm = 0;
  int multiprocessors = 0;
  /// The most that one block may have.
  int shared_bytes = 0;
  /// Without it, a Hopper multiplies as an A100 does.
  bool allows_warpgroups = true;
  /// It also takes a recent driver.
  bool allows_overlap = true;

  /// With no more than a card of the generation `paths` has; see `CudaOptions`.
  Chip restricted_to(std::string_view paths) const;

  /// Later generations dropped wgmma again.
  bool has_warpgroups() const { return sm == 90 && allows_warpgroups; }
  bool overlaps_kernels() const { return sm >= 90 && allows_overlap; }
  /// Data-centre cards, known by their shared memory, multiply halves faster than they can rescale
  /// sums of bytes. On RTX cards, bytes are four times as fast.
  bool prefers_halves() const { return shared_bytes > 128 * 1024; }
};

}  // namespace suri::cuda
