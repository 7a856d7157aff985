#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/numbers.h"
#include "base/thread_pool.h"

namespace suri::cpu {

/// How many items are worth handing to a thread, if each is a simple pass over `values` floats.
/// They then take about a microsecond, as does handing them over.
inline int64_t grain_for(int64_t values) {
  constexpr int64_t kGrainValues = 4 << 10;
  return ceil_div(kGrainValues, std::max<int64_t>(values, 1));
}

/// Runs of items, of any lengths, laid end to end so that one loop can share them all out.
class Runs {
 public:
  void reserve(size_t runs) { ends_.reserve(runs); }
  void clear() { ends_.clear(); }
  void add(int items) { ends_.push_back(total() + items); }
  int64_t total() const { return ends_.empty() ? 0 : ends_.back(); }

  /// Calls `visit(run, begin, end, thread)` on ranges that cover each run's items.
  template <class Visit>
  void share_out(ThreadPool& threads, int64_t grain, const Visit& visit) const {
    threads.for_ranges(total(), grain, [&](int64_t begin, int64_t end, int thread) {
      size_t run = std::upper_bound(ends_.begin(), ends_.end(), begin) - ends_.begin();
      for (; begin < end; begin = ends_[run++]) {
        const int64_t start = run == 0 ? 0 : ends_[run - 1];
        if (ends_[run] == start) continue;
        visit(run, static_cast<int>(begin - start),
              static_cast<int>(std::min(end, ends_[run]) - start), thread);
      }
    });
  }

 private:
  std::vector<int64_t> ends_;
};

}  // namespace suri::cpu
