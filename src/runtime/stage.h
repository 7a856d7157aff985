#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "program/backend.h"

namespace suri {

/// One cut of a placement, compiled on its device.
struct Stage {
  /// Writes an input that the batch brings. False if the value is not one of those.
  bool feed(const Program& program, ValueId id, const Batch& batch) const {
    const auto fed = std::ranges::find(program.fed, id);
    if (fed == program.fed.end()) return false;
    segment->write(id, batch.fed[fed - program.fed.begin()]);
    return true;
  }
  /// `seconds` is empty, or has an entry for each of the program's instructions.
  void run(const Batch& batch, std::span<double> seconds) const {
    segment->run(batch,
                 seconds.empty() ? seconds : seconds.subspan(cut.begin, cut.end - cut.begin));
  }
  void wait() const { segment->read(cut.outputs.front(), 0, {}); }

  Cut cut;
  std::unique_ptr<Segment> segment;
  const Backend* backend = nullptr;
  std::vector<uint64_t> page_bytes;  // by group, once they have been measured
};

}  // namespace suri
