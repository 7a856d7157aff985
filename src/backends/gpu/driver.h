#pragma once

// The first half of a GPU back end: its driver, which knows nothing of models. The other half is in
// kernels.h.

#include <memory>
#include <span>
#include <string>

#include "backends/gpu/launch.h"
#include "program/gpu_info.h"

namespace suri::gpu {

enum class Memory {
  device,
  /// The device's, for KV pages. If kernels read slots that were never written, it starts as zeros.
  pages,
  /// The system's, which kernels and copies can reach too.
  host,
};

class Buffer {
 public:
  virtual ~Buffer() = default;

  virtual Range range() const = 0;
};

/// Launches that the driver has taken in once, to run them many times.
class Recording {
 public:
  virtual ~Recording() = default;

  /// Queues the launches.
  virtual void replay() = 0;
  /// How many pieces the driver keeps it in, each with memory of its own.
  virtual size_t parts() const { return 1; }
};

/// Copies to a device, beside its driver's other work and in no order with it. One thread at a time
/// uses it, which need not be the driver's.
class CopyQueue {
 public:
  virtual ~CopyQueue() = default;

  /// The source is the host's. Call `wait` before the next.
  virtual void start(Range source, Range target) = 0;
  /// Whatever is given to the driver after this sees the copy.
  virtual void wait() = 0;
};

/// An opened GPU, which one thread uses at a time. Copies and launches are queued, and take effect
/// in order. The buffers and recordings that they use must live until the next `wait`.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual std::string name() const = 0;
  /// Of the maker's driver, whose compiler has a say in the results.
  virtual uint32_t version() const { return 0; }
  virtual GpuInfo::Grade grade() const = 0;
  virtual uint64_t free_bytes() const = 0;

  /// `bytes` is positive. `what` is for the error.
  virtual std::unique_ptr<Buffer> allocate(uint64_t bytes, Memory memory,
                                           std::string_view what) = 0;
  /// The ranges have one size and do not overlap, and at most one is the host's.
  virtual void copy(Range source, Range target) = 0;
  virtual std::unique_ptr<CopyQueue> open_copy_queue() = 0;

  /// Compiles those of the kernels that are new. The next three take no others.
  virtual void compile(const Launches& launches) = 0;
  virtual void launch(const Launches& launches) = 0;
  /// May be null, if the driver has no memory for it.
  virtual std::unique_ptr<Recording> record(const Launches& launches) = 0;
  /// Runs each list in turn, and waits to give its time.
  virtual void time(std::span<const Launches> lists, std::span<double> seconds) = 0;

  /// Returns when all that was queued is done. Once a kernel has failed, it throws every time.
  virtual void wait() = 0;
};

}  // namespace suri::gpu
