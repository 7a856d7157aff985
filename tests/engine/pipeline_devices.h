#pragma once

#include <deque>

#include "../runtime/fake_device.h"

namespace suri::testing {

/// Stand-ins for GPUs, to put in a line before a test's own back end.
class PipelineDevices {
 public:
  /// Each of `count` devices gets a layer, and `last` what is left.
  Placement place(const Program& program, Backend& last, int count) {
    Placement placement;
    size_t begin = 0;
    for (int layer = 0; layer < count; ++layer) {
      size_t end = program.instructions.size();
      while (program.instructions[end - 1].layer != layer) --end;
      placement.push_back({&devices_.emplace_back("gpu", false), Cut::of(program, begin, end)});
      begin = end;
    }
    placement.push_back({&last, Cut::of(program, begin, program.instructions.size())});
    return placement;
  }

 private:
  std::deque<FakeDevice> devices_;
};

}  // namespace suri::testing
