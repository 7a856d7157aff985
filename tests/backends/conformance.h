#pragma once

// Runs a program on a back end and on the reference, and compares the results.

#include <gtest/gtest.h>

#include "backends/reference/reference.h"
#include "support/random_program.h"

namespace suri::testing {

/// Float32 sums of a few hundred terms.
inline constexpr double kFloatError = 1e-5;
/// Rounding a normal input to 127 steps of its block's largest, about 3 deviations, leaves an
/// error of 3 / 127 / sqrt(12), or 0.7%. A gated product has two of those, and an expert three.
inline constexpr double kByteInputError = 0.03;
/// Inputs rounded to halves are off by 2^-11 at most, and so are weights.
inline constexpr double kHalfInputError = 1e-3;
/// Inputs rounded to BF16 are off by 2^-8 at most, and by a third of that on the whole.
inline constexpr double kBrainInputError = 5e-3;
/// A key or value that is an ulp off may round to the neighbouring half, or the neighbouring byte.
inline constexpr double kCacheError = 1e-3;

struct Device {
  const char* name;
  /// Null if the device is missing.
  std::unique_ptr<Backend> (*make)(int threads, bool deterministic);
  bool is_cpu = true;
  /// Whether products with BF16 weights take their input as BF16 too.
  bool rounds_to_brain_floats = false;
};

inline void PrintTo(const Device& device, std::ostream* out) { *out << device.name; }

inline std::string device_name(const ::testing::TestParamInfo<Device>& info) {
  return info.param.name;
}

using Inputs = std::map<ValueId, Floats>;

class Conformance : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (!device_) GTEST_SKIP() << GetParam().name << " is not tested: there is no device";
  }

  static Batch rows_of_one_sequence(int count) {
    Batch batch;
    batch.add(std::vector<Token>(count), 0, {});
    return batch;
  }

  /// Runs the batches in turn on both back ends, and compares `outputs` after each. Inputs that are
  /// not given are normal.
  void compare(RandomProgram& p, std::span<const Batch> batches,
               const std::vector<ValueId>& outputs, double tolerance, const Inputs& given = {}) {
    Cut cut = whole(p.program);
    cut.outputs = outputs;
    Capacity capacity{.context = context_, .pages = pages_};
    for (const Batch& batch : batches) {
      capacity.rows = std::max(capacity.rows, batch.rows(RowSet::tokens));
    }
    capacity.scored_rows = capacity.rows;
    const std::array segments = {device_->compile(p.program, cut, capacity, {}),
                                 reference_->compile(p.program, cut, capacity, {})};
    for (const Batch& batch : batches) {
      const auto size_of = [&](ValueId id) {
        return static_cast<size_t>(p.program.values[id].width) *
               batch.rows(p.program.values[id].rows);
      };
      for (const ValueId id : cut.inputs) {
        const Floats rows = given.contains(id) ? given.at(id) : p.normal(size_of(id));
        for (const auto& segment : segments) segment->write(id, std::span(rows).first(size_of(id)));
      }
      for (const auto& segment : segments) segment->run(batch, {});
      for (const ValueId id : outputs) {
        Floats got(size_of(id));
        Floats wanted(size_of(id));
        segments[0]->read(id, 0, got);
        segments[1]->read(id, 0, wanted);
        EXPECT_LE(relative_error(got, wanted), tolerance)
            << batch.tokens.size() << " rows, value " << id;
      }
    }
  }

  void compare_rows(RandomProgram& p, const std::vector<int>& counts,
                    const std::vector<ValueId>& outputs, double tolerance,
                    const Inputs& given = {}) {
    std::vector<Batch> batches(counts.size());
    std::transform(counts.begin(), counts.end(), batches.begin(), rows_of_one_sequence);
    compare(p, batches, outputs, tolerance, given);
  }

  /// A GPU may leave an option to the CPU, but must then say so.
  bool refuses(const Program& program) const {
    const bool refused = std::ranges::any_of(program.instructions, [&](const Instruction& one) {
      return !device_->supports(program, one.operation);
    });
    EXPECT_FALSE(refused && GetParam().is_cpu);
    return refused;
  }

  static double tolerance_for(const TypeInfo& type) {
    if (type.type == WeightType::BF16 && GetParam().rounds_to_brain_floats) return kBrainInputError;
    return type.block_values > 1 ? kByteInputError : kFloatError;
  }

  /// For `compare`, by group.
  std::vector<int> pages_ = {160, 64, 8};
  int context_ = 8192;
  std::unique_ptr<Backend> device_ = GetParam().make(2, false);
  std::unique_ptr<Backend> reference_ = make_reference_backend(1);
};

/// A store and its attention, as a whole program.
struct AttentionProgram : RandomProgram {
  AttentionProgram(int heads, const State& cache, int window = 0) {
    const int width = heads * cache.key_size;
    store = {value(width), value(cache.heads * cache.key_size),
             value(cache.heads * cache.value_size)};
    store.state = state(cache);
    store.rotation = rotation(Rotation::Pairing::halves, cache.key_size / 2);
    store.out = value(width);
    attention = {store.out, store.state, 0.1F, 0, true, window, value(heads * cache.value_size)};
    add(store);
    add(attention);
    if (cache.group > 0) program.group_for({.window = window});
    program.hidden = attention.out;
  }

  /// Appends rows whose queries, keys and values are all taken from `rows`.
  Floats run(Segment& segment, int position, const std::vector<int>& pages, Floats rows) const {
    Batch batch;
    batch.add(std::vector<Token>(rows.size() / program.values[store.out].width), position,
              {pages, pages});
    for (const ValueId id : {store.queries, store.keys, store.values}) segment.write(id, rows);
    segment.run(batch, {});
    segment.read(attention.out, 0, rows);
    return rows;
  }

  RopeStore store;
  Attention attention;
};

}  // namespace suri::testing
