// A GPU multiplies by weights that a segment of the CPU's holds.

#include <gtest/gtest.h>

#include "backends/conformance.h"
#include "backends/cpu/cpu.h"
#include "backends/gpu/weight_layout.h"
#include "program/ferry.h"

namespace suri::testing {
namespace {

TEST(Ferry, EveryFormatLeavesEveryInstructionSetsStripsAsItLeavesTheFile) {
  ThreadPool one(1);
  for (const std::string& kernels : cpu_kernel_names()) {
    const auto cpu = make_cpu_backend({1, kernels});
    for (const TypeInfo& type : all_types()) {
      RandomProgram p;
      // The last strip is short, and so is the last panel if the format allows.
      const int columns = type.block_values == 1 ? 301 : 256 + type.block_values;
      const WeightId id = p.weight(type.type, 53, columns, 2);
      p.add(HeadLinear{p.value(2 * columns), id, p.value(2 * 53)});
      const auto segment = cpu->compile(p.program, whole(p.program), {.rows = 1}, {});
      const Weight& weight = p.program.weights[id];
      for (int strip = 0; strip < 4; ++strip) {
        std::vector<std::byte> wanted(gpu::strip_bytes(weight));
        std::vector<std::byte> got(wanted.size(), std::byte{0xA5});
        gpu::pack_strips(one, weight, 1, strip, 1, wanted.data());
        gpu::pack_held_strip(dynamic_cast<HostSegment&>(*segment), id, weight, 1,
                             strip * gpu::kStripRows, got.data());
        EXPECT_TRUE(got == wanted) << kernels << ", " << type.name << ", strip " << strip;
      }
    }
  }
}

/// A segment of the CPU's, and a ferry for all its instructions.
struct FerriedProgram : RandomProgram {
  void load(Backend& gpu, int rows, int slots) {
    cut = whole(program);
    FerryLoad load{.rows = rows, .slots = slots};
    for (size_t i = 0; i < cut.end; ++i) {
      load.instructions.push_back(i);
      for (const ValueId id : operands(program.instructions[i].operation).outputs) {
        cut.outputs.push_back(id);
      }
    }
    capacity = {.rows = rows, .context = rows};
    segment = cpu->compile(program, cut, capacity, {});
    ferry =
        dynamic_cast<FerryGpu&>(gpu).make_ferry(program, load, dynamic_cast<HostBackend&>(*cpu));
  }

  void begin(int rows) {
    std::vector<Ferry::Trip> trips;
    trips.reserve(cut.end);
    for (size_t i = 0; i < cut.end; ++i) trips.push_back({i, &host(), rows});
    ferry->begin(trips);
  }

  /// The largest error of any output. Inputs that are not given are normal.
  double error_in_step(Backend& reference, int rows, const Inputs& given = {}) {
    const auto truth = reference.compile(program, cut, capacity, {});
    const auto size_of = [&](ValueId id) { return size_t{1} * rows * program.values[id].width; };
    Batch batch;
    batch.add(std::vector<Token>(rows), 0, {});
    for (int row = 0; row < rows; ++row) batch.keep(row, false);
    for (const ValueId id : cut.inputs) {
      const Floats numbers = given.contains(id) ? given.at(id) : normal(size_of(id));
      for (Segment* each : {segment.get(), truth.get()}) {
        each->write(id, std::span(numbers).first(size_of(id)));
      }
    }
    truth->run(batch, {});
    begin(rows);
    for (size_t i = 0; i < cut.end; ++i) {
      host().pass_over(batch, i);
      ferry->run_next();
    }
    double worst = 0;
    for (const ValueId id : cut.outputs) {
      Floats got(size_of(id));
      Floats wanted(size_of(id));
      segment->read(id, 0, got);
      truth->read(id, 0, wanted);
      if (const double error = relative_error(got, wanted); !std::isnan(worst)) {
        worst = std::max(error, worst);
      }
    }
    return worst;
  }

  HostSegment& host() const { return dynamic_cast<HostSegment&>(*segment); }

  std::unique_ptr<Backend> cpu = make_cpu_backend({3});
  Cut cut;
  Capacity capacity;
  std::unique_ptr<Segment> segment;
  std::unique_ptr<Ferry> ferry;
};

TEST_P(Conformance, AFerryCarriesEachKindOfProductThroughItsSlots) {
  ASSERT_EQ(dynamic_cast<FerryGpu*>(device_.get()) == nullptr, GetParam().is_cpu);
  if (GetParam().is_cpu) return;
  constexpr WeightType kType = WeightType::Q8_0;
  constexpr int kRows = 9;
  FerriedProgram p;
  const ValueId in = p.value(64);
  const auto affine = [&](int rows) { return Affine{p.weight(kType, rows, 64), p.normal(rows)}; };
  const auto stack = [&] { return p.scaled_weight(kType, 64, 64, 5); };
  p.add(Linear{in, {{affine(40), p.value(40)}, {affine(16), p.value(16)}}});
  const Experts experts{.in = in,
                        .experts = p.value(2),
                        .shares = p.value(2),
                        .gate = stack(),
                        .up = stack(),
                        .down = stack(),
                        .residual = in,
                        .out = p.value(64),
                        .down_bias = p.normal(size_t{5} * 64)};
  p.add(experts);
  p.add(GatedLinear{p.value(64, RowSet::kept), affine(48), affine(48), Activation::silu,
                    p.value(48, RowSet::kept)});
  p.add(HeadLinear{in, p.weight(kType, 20, 32, 2), p.value(40)});
  Floats choices;
  for (int i = 0; i < 2 * kRows; ++i) choices.push_back(static_cast<float>(i * 3 % 5));
  for (const int slots : {2, 1}) {
    p.ferry.reset();
    p.load(*device_, kRows, slots);
    p.begin(kRows);  // a step that is given up
    for (const int rows : {kRows, kRows - 1}) {
      EXPECT_LT(p.error_in_step(*reference_, rows, {{experts.experts, choices}}), kByteInputError);
    }
  }
}

TEST_P(Conformance, AFerryDividesManyRowsAndLargeWeights) {
  ASSERT_EQ(dynamic_cast<FerryGpu*>(device_.get()) == nullptr, GetParam().is_cpu);
  if (GetParam().is_cpu) return;
  // On the devices with small buffers, the rows also take several slabs, and the weight two pieces.
  const bool is_small = std::string_view(GetParam().name).ends_with("small");
  for (const auto& [rows, channels, columns] :
       {std::array{1025, is_small ? 600 : 16, 32}, std::array{1, is_small ? 1000 : 8000, 1024}}) {
    FerriedProgram p;
    p.add(Linear{p.value(columns),
                 {{{p.weight(WeightType::Q8_0, channels, columns)}, p.value(channels)}}});
    p.load(*device_, rows, 2);
    EXPECT_LT(p.error_in_step(*reference_, rows), kByteInputError) << rows << " rows";
  }
}

}  // namespace
}  // namespace suri::testing
