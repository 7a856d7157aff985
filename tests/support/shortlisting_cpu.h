#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>

#include "backends/cpu/cpu.h"
#include "base/error.h"
#include "program/cache_growth.h"

namespace suri::testing {

/// What `Segment::best_logits` promises: up to `count`, without those that tie with one left out.
inline std::vector<TokenLogit> best_of(std::span<const float> row, size_t count) {
  std::vector<TokenLogit> best;
  if (std::any_of(row.begin(), row.end(), [](float logit) { return std::isnan(logit); })) return {};
  std::vector<float> sorted(row.begin(), row.end());
  if (count < row.size()) {
    const auto first_left_out = sorted.begin() + static_cast<ptrdiff_t>(count);
    std::nth_element(sorted.begin(), first_left_out, sorted.end(), std::greater());
  }
  for (auto token = static_cast<Token>(row.size()); token-- > 0;) {
    if (count >= row.size() || row[token] > sorted[count]) best.push_back({token, row[token]});
  }
  return best;
}

/// The CPU, with the ways of a GPU: it can offer the best logits, and it can be lost.
class ShortlistingCpu : public Backend {
 public:
  ShortlistingCpu(std::unique_ptr<Backend> cpu, bool as_a_gpu)
      : as_a_gpu(as_a_gpu), cpu_(std::move(cpu)) {}

  std::string name() const override { return "shortlisting"; }
  uint64_t free_bytes() const override { return cpu_->free_bytes(); }
  bool runs_in_background() const override { return as_a_gpu; }
  double row_cost() const override { return as_a_gpu ? 0.03 : cpu_->row_cost(); }
  bool supports(const Program& /*program*/, const Operation& /*operation*/) const override {
    return true;
  }
  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return cpu_->measure(program, cut, capacity);
  }
  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    return std::make_unique<Wrapped>(*this, program, capacity,
                                     cpu_->compile(program, cut, capacity, progress));
  }

  /// It claims to work in the background, and that rows are cheap.
  const bool as_a_gpu;
  /// Called as each step starts.
  std::function<void()> on_run = [] {};
  /// It refuses to grow a group beyond this, and fails if a page that it does not hold is used.
  std::atomic<int> most_pages = INT32_MAX;
  /// Called with each size that it is asked for.
  std::function<void(const Program&, GroupId, int pages)> on_hold = [](auto&&...) {};
  /// How many of a row's logits it offers.
  std::atomic<int> offered = 0;
  /// The call that fails, counting from 1.
  std::atomic<int> failing_run = 0;
  std::atomic<int> failing_read = 0;
  std::atomic<int> runs = 0;
  std::atomic<int> reads = 0;
  /// It fails when asked for more whole rows of logits than this.
  std::atomic<int> most_whole_rows = INT32_MAX;
  std::atomic<int> whole_rows = 0;

 private:
  struct Wrapped : Segment {
    Wrapped(ShortlistingCpu& device, const Program& program, const Capacity& capacity,
            std::unique_ptr<Segment> inner)
        : device(device), program(program), inner(std::move(inner)) {
      for (GroupId id = 0; id < std::ssize(program.groups); ++id) {
        held.push_back(first_pages_in(capacity, id));
      }
    }
    int check(GroupId group, int page) const {
      if (page >= held[group]) fail("page {} of group {} is not held", page, group);
      return page;
    }
    void write(ValueId value, std::span<const float> rows) override { inner->write(value, rows); }
    void run(const Batch& batch, std::span<double> seconds) override {
      if (++device.runs == device.failing_run) fail("lost in a run");
      device.on_run();
      for (const SequenceRows& sequence : batch.sequences) {
        for (GroupId id = 0; id < std::ssize(held); ++id) {
          if (!sequence.pages[id].empty()) check(id, std::ranges::max(sequence.pages[id]));
        }
      }
      inner->run(batch, seconds);
    }
    void read(ValueId value, int first_row, std::span<float> rows) override {
      if (++device.reads == device.failing_read) fail("lost in a read");
      if (value == program.logits) {
        device.whole_rows += static_cast<int>(rows.size()) / program.values[value].width;
        if (device.whole_rows > device.most_whole_rows) fail("lost in a whole row");
      }
      inner->read(value, first_row, rows);
    }
    std::span<const TokenLogit> best_logits(int row) override {
      if (device.offered == 0) return {};
      std::vector<float> logits(program.values[program.logits.value()].width);
      inner->read(program.logits.value(), row, logits);
      return best = best_of(logits, device.offered);
    }
    bool hold_pages(GroupId group, int pages) override {
      device.on_hold(program, group, pages);
      if (pages > std::max<int>(held[group], device.most_pages)) return false;
      held[group] = pages;
      return inner->hold_pages(group, pages);
    }
    void copy_page(GroupId group, int from, int to) override {
      inner->copy_page(group, from, check(group, to));
    }
    void export_page(GroupId group, int page, std::span<std::byte> bytes) override {
      inner->export_page(group, page, bytes);
    }
    void import_page(GroupId group, int page, std::span<const std::byte> bytes) override {
      inner->import_page(group, check(group, page), bytes);
    }

    ShortlistingCpu& device;
    const Program& program;
    std::unique_ptr<Segment> inner;
    std::vector<TokenLogit> best;
    std::vector<int> held;  // by group
  };

  std::unique_ptr<Backend> cpu_;
};

}  // namespace suri::testing
