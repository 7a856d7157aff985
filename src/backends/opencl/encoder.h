#pragma once

// Turns operations into launches. Nothing here calls the driver. The parameters of a launch are in
// the order of the struct that its kernel takes.

#include <memory>
#include <optional>

#include "backends/gpu/kernels.h"
#include "backends/opencl/device.h"

namespace suri::opencl {

using gpu::Range;
using gpu::Words;

std::unique_ptr<gpu::Kernels> make_kernels(const Limits& limits, bool deterministic);

// The rest is shared by the files that encode.

struct Task : gpu::Task {
  /// These give a range with no buffer for what is absent.
  Range value(std::optional<ValueId> id) const { return id ? gpu::Task::value(*id) : Range(); }
  Range copy_of(const std::vector<float>& floats) const {
    return weights.copy_of(floats).value_or(Range());
  }
  /// Where a vector starts in `Weights::constants`, in floats; or -1.
  int start_of(const std::vector<float>& floats) const;
  /// As the kernels' `Normalizer`. It may be null.
  Words words_of(const Normalizer* norm) const;
  /// The workgroups that have a thread for each of `count` things.
  int groups_for(int count) const { return ceil_div(count, threads); }

  /// Puts the table before the ranges that the launch reads.
  void add(gpu::Launch launch) const;
  /// A thread for each number of `out`. The parameters follow its row set and width.
  void add_by_channel(std::string_view kernel, std::vector<Range> reads, ValueId out,
                      const Words& parameters) const;

  int threads;
  bool deterministic;
};

Words joined(std::initializer_list<Words> lists);

// products.cpp
void encode(const Task& task, const Embed& op);
void encode(const Task& task, const Linear& op);
void encode(const Task& task, const GatedLinear& op);
void encode(const Task& task, const HeadLinear& op);
void encode(const Task& task, const Experts& op);
void encode(const Task& task, const Adapt& op);

// attention.cpp
/// As many as cache.cl declares.
inline constexpr int kMostBanks = 8;
int largest_head(int local_bytes);
uint64_t head_bytes(const State& state);
uint64_t attention_bytes(const Program& program, const Attention& op, int rows);
void encode(const Task& task, const RopeStore& op);
void encode(const Task& task, const Rotate& op);
void encode(const Task& task, const Attention& op);
void encode(const Task& task, const ChooseBlocks& op);

}  // namespace suri::opencl
