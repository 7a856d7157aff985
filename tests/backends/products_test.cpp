// Conformance of products, tables, norms and experts.

#include "backends/conformance.h"
#include "quant/half.h"

namespace suri::testing {
namespace {

constexpr std::array kActivations = {
    Activation::none, Activation::silu,    Activation::gelu_tanh,    Activation::gelu_erf,
    Activation::tanh, Activation::sigmoid, Activation::relu_squared, Activation::clamped_silu};

TEST_P(Conformance, LinearInEveryFormatAndAwkwardSize) {
  for (const TypeInfo& type : all_types()) {
    for (const auto& [rows, least_columns] : {std::pair{1, 1}, {17, 257}, {47, 700}}) {
      SCOPED_TRACE(std::string(type.name) + " with rows " + std::to_string(rows));
      RandomProgram p;
      const int columns = round_up(least_columns, type.block_values);
      const Linear op{p.value(columns), {{{p.weight(type.type, rows, columns)}, p.value(rows)}}};
      p.add(op);
      // Whole numbers with a 127 in every block lose nothing as bytes, so the bound is tight.
      Floats exact(size_t{7} * columns);
      for (size_t i = 0; i < exact.size(); ++i) {
        exact[i] = static_cast<float>(i % 32 == 5 ? 127 : p.between(-127, 127)) / 64;
      }
      // A single sum can cancel, which magnifies its error.
      compare_rows(p, {1, 2, 7}, {op.parts[0].out}, rows == 1 ? 100 * kFloatError : kFloatError,
                   {{op.in, exact}});
      if (rows > 1) compare_rows(p, {5}, {op.parts[0].out}, tolerance_for(type));
    }
  }
}

TEST_P(Conformance, LinearWithManyTokensOfAnyMagnitude) {
  for (const WeightType id :
       {WeightType::F16, WeightType::Q8_0, WeightType::Q2_K, WeightType::MXFP4, WeightType::NVFP4,
        WeightType::Q1_0, WeightType::F8_E4M3}) {
    const TypeInfo& type = type_info(id);
    SCOPED_TRACE(type.name);
    RandomProgram p;
    const int columns = round_up(77, type.block_values);
    const Linear op{p.value(columns), {{{p.weight(type.type, 70, columns)}, p.value(70)}}};
    p.add(op);
    // Far beyond the range of a half, and again exact as bytes.
    Floats large(size_t{35} * columns);
    for (size_t i = 0; i < large.size(); ++i) {
      large[i] = static_cast<float>(i % 32 == 5 ? 127 : p.between(-127, 127)) * 4096;
    }
    compare_rows(p, {35}, {op.parts[0].out}, kHalfInputError, {{op.in, large}});
  }
}

TEST_P(Conformance, ExtremeLevelsDoNotOverflowShortSums) {
  for (const TypeInfo& type : all_types()) {
    if (type.block_values == 1) continue;
    for (const int fill : {0x00, 0x80, 0xFF}) {
      SCOPED_TRACE(std::string(type.name) + " filled with " + std::to_string(fill));
      RandomProgram p;
      const Linear op{p.value(256), {{{p.weight(type.type, 1, 256, 1, fill)}, p.value(1)}}};
      p.add(op);
      // Inputs as large as can be, each with its weight's sign or all with the opposite one.
      Floats inputs(256);
      dequantize(type.type, p.program.weights[0].data, inputs);
      for (float& x : inputs) x = x < 0 ? -1 : 1;
      for (int i = 0; i < 4 * 256; ++i) inputs.push_back(-inputs[i]);
      compare_rows(p, {1, 5}, {op.parts[0].out}, 10 * kFloatError, {{op.in, inputs}});
    }
  }
}

TEST_P(Conformance, LinearWithMoreRowsThanAGridDimension) {
  RandomProgram p;
  const Linear op{p.value(32), {{{p.weight(WeightType::Q5_1, 65599, 32)}, p.value(65599)}}};
  p.add(op);
  compare_rows(p, {1, 2}, {op.parts[0].out}, kByteInputError);
}

TEST_P(Conformance, LinearWithLongRows) {
  RandomProgram p;
  const Linear op{p.value(2304), {{{p.weight(WeightType::Q4_K, 33, 2304)}, p.value(33)}}};
  p.add(op);
  compare_rows(p, {1, 11}, {op.parts[0].out}, kByteInputError);
}

TEST_P(Conformance, LinearWithThreeFormatsAndManyTokens) {
  RandomProgram p;
  Linear op{.in = p.value(256)};
  for (const WeightType type : {WeightType::Q4_K, WeightType::Q6_K, WeightType::Q4_K}) {
    op.parts.push_back({{p.weight(type, 19, 256), p.normal(19)}, p.value(19)});
  }
  p.add(op);
  compare_rows(p, {257, 3}, operands(op).outputs, kByteInputError);
}

TEST_P(Conformance, ActivationsScalesAndResiduals) {
  for (const Activation activation : kActivations) {
    for (const float inner_scale : {0.5F, 200.0F}) {
      RandomProgram p;
      const auto affine = [&] {
        return Affine{p.weight(WeightType::F32, 21, 33), p.normal(21, 4)};
      };
      const Linear plain{p.value(33), {{affine(), p.value(21)}}, inner_scale, activation, 3,
                         p.value(21)};
      const GatedLinear gated{plain.in, affine(), affine(), activation, p.value(21)};
      p.add(plain);
      p.add(gated);
      compare_rows(p, {1, 13}, {plain.parts[0].out, gated.out}, kFloatError);
    }
  }
}

TEST_P(Conformance, GatedLinearWithTwoFormats) {
  RandomProgram p;
  const GatedLinear op{p.value(512),
                       {p.weight(WeightType::IQ2_XS, 67, 512)},
                       {p.weight(WeightType::Q5_0, 67, 512)},
                       Activation::silu,
                       p.value(67)};
  p.add(op);
  compare_rows(p, {1, 6}, {op.out}, kByteInputError);
}

TEST_P(Conformance, EmbedFromTablesThatAreAlsoMatrices) {
  for (const TypeInfo& type : all_types()) {
    SCOPED_TRACE(type.name);
    RandomProgram p;
    const int width = round_up(45, type.block_values);
    const Embed op{p.weight(type.type, 37, width), 3, p.weight(type.type, 50, width),
                   p.weight(WeightType::F32, 2, width), p.value(width)};
    p.add(op);
    p.add(Linear{p.value(width, RowSet::kept), {{{op.tokens}, p.value(37, RowSet::kept)}}});
    Batch batch;
    batch.add(consecutive(37), 11, {});
    batch.token_types = p.tokens(37, 2);
    compare(p, {&batch, 1}, {op.out}, kFloatError);
  }
}

TEST_P(Conformance, NormAndGather) {
  for (const auto kind : {Normalizer::Kind::rms, Normalizer::Kind::layer}) {
    for (const int width : {1, 7, 64, 1031}) {
      RandomProgram p;
      const Norm op{p.value(width), p.normalizer(kind, width), p.value(width), p.value(width)};
      const Gather kept{op.out, p.value(width, RowSet::kept)};
      const Gather scored{kept.out, p.value(width, RowSet::scored)};
      for (const Operation& operation : std::vector<Operation>{op, kept, scored}) p.add(operation);
      Batch batch = rows_of_one_sequence(41);
      for (const int row : {0, 7, 8, 40}) batch.keep(row, row % 8 == 0);
      compare(p, {&batch, 1}, {op.out, kept.out, scored.out}, kFloatError);
    }
  }
}

TEST_P(Conformance, RoutingBreaksTiesByIndex) {
  for (const bool renormalize : {false, true}) {
    RandomProgram p;
    const Route op{p.value(13), renormalize, p.value(4), p.value(4)};
    p.add(op);
    Floats scores(size_t{13} * 40);
    for (float& score : scores) score = static_cast<float>(p.between(-2, 2));
    compare_rows(p, {1, 40}, {op.experts, op.shares}, kFloatError, {{op.scores, scores}});
  }
}

TEST_P(Conformance, Experts) {
  for (const WeightType type : {WeightType::BF16, WeightType::MXFP4, WeightType::IQ3_S}) {
    RandomProgram p;
    const TypeInfo& info = type_info(type);
    const int width = round_up(35, info.block_values);
    const int hidden = round_up(19, info.block_values);
    const Route route{p.value(5), true, p.value(2), p.value(2)};
    const Experts op{p.value(width),
                     route.experts,
                     route.shares,
                     p.weight(type, hidden, width, 5),
                     p.weight(type, hidden, width, 5),
                     p.weight(type, width, hidden, 5),
                     Activation::silu,
                     0.7F,
                     p.value(width),
                     p.value(width)};
    p.add(route);
    p.add(op);
    compare_rows(p, {1, width < 256 ? 259 : 9}, {op.out}, tolerance_for(info));
  }
}

TEST_P(Conformance, ScalesOfWeightsComeBeforeBiasesAndActivations) {
  for (const WeightType type : {WeightType::F8_E4M3, WeightType::NVFP4}) {
    SCOPED_TRACE(type_info(type).name);
    RandomProgram p;
    const auto affine = [&] { return Affine{p.scaled_weight(type, 21, 64), p.normal(21)}; };
    const Affine unscaled{p.weight(type, 21, 64)};
    const Embed embed{
        p.scaled_weight(type, 3, 64), 8, p.scaled_weight(type, 20, 64), {}, p.value(64)};
    const Linear plain{p.value(64),
                       {{affine(), p.value(21)}, {unscaled, p.value(21)}, {affine(), p.value(21)}},
                       2,
                       Activation::silu};
    const GatedLinear gated{plain.in, affine(), affine(), Activation::silu, p.value(21)};
    for (const Operation& op : std::vector<Operation>{embed, plain, gated}) p.add(op);
    std::vector<ValueId> outputs = operands(plain).outputs;
    outputs.insert(outputs.end(), {embed.out, gated.out});
    compare_rows(p, {1, 20}, outputs,
                 type == WeightType::NVFP4 ? kByteInputError : kHalfInputError);
  }
}

TEST_P(Conformance, EachExpertHasItsOwnScales) {
  RandomProgram p;
  const Route route{p.value(5), true, p.value(2), p.value(2)};
  const Experts op{.in = p.value(64),
                   .experts = route.experts,
                   .shares = route.shares,
                   .gate = p.scaled_weight(WeightType::F8_E4M3, 64, 64, 5),
                   .up = p.scaled_weight(WeightType::F8_E4M3, 64, 64, 5),
                   // Over a megabyte, which the smallest Vulkan device holds in two pieces.
                   .down = p.scaled_weight(WeightType::F32, 900, 64, 5),
                   .out = p.value(900)};
  p.add(route);
  p.add(op);
  compare_rows(p, {1, 5, 30}, {op.out}, kHalfInputError);
}

TEST_P(Conformance, SubnormalScalesAreNotLost) {
  // Weights of a usual size have such scales in Q6_K.
  RandomProgram p;
  std::vector<std::byte> data(32 * type_info(WeightType::Q6_K).bytes(256));
  quantize(WeightType::Q6_K, p.normal(size_t{32} * 256, 0.01F), data.data());
  p.program.weights.push_back({WeightType::Q6_K, 1, 32, 256, data.data()});
  const Linear op{p.value(256), {{{0}, p.value(32)}}};
  p.add(op);
  compare_rows(p, {1, 20}, {op.parts[0].out}, kByteInputError);
}

TEST_P(Conformance, EverySmallFloatIsReadExactly) {
  RandomProgram p;
  std::array<uint8_t, 256> numbers;
  std::iota(numbers.begin(), numbers.end(), 0);
  p.program.weights.push_back(
      {WeightType::F8_E4M3, 1, 256, 1, std::as_bytes(std::span(numbers)).data()});
  const Linear op{p.value(1), {{{0}, p.value(256)}}};
  p.add(op);
  p.program.hidden = op.parts[0].out;
  const auto segment = device_->compile(p.program, whole(p.program), {.rows = 20}, {});
  for (const int rows : {1, 20}) {
    segment->write(op.in, Floats(rows, 1));
    segment->run(rows_of_one_sequence(rows), {});
    Floats got(256);
    segment->read(op.parts[0].out, 0, got);
    for (const uint8_t bits : numbers) {
      const float wanted = Float8{bits}.value();
      EXPECT_TRUE(std::isnan(wanted) ? std::isnan(got[bits]) : got[bits] == wanted)
          << rows << " rows: " << got[bits] << " for " << wanted;
    }
  }
}

TEST_P(Conformance, TablesAndValuesLargerThanABuffer) {
  RandomProgram p;
  constexpr int kWidth = 1024;
  const Embed embed{.tokens = p.weight(WeightType::Q8_0, 2100, kWidth), .out = p.value(kWidth)};
  const Gather kept{embed.out, p.value(kWidth, RowSet::kept)};
  const Gather scored{kept.out, p.value(kWidth, RowSet::scored)};
  const Linear head{scored.out, {{{embed.tokens, p.normal(2100)}, p.value(2100, RowSet::scored)}}};
  for (const Operation& op : std::vector<Operation>{embed, kept, scored, head}) p.add(op);
  std::vector<Batch> batches(2);
  for (Batch& batch : batches) batch.add(p.tokens(300, 2100), 0, {});
  for (int row = 1; row < 300; row += 2) batches[1].keep(row, row % 100 == 99);
  compare(p, {&batches[1], 1}, {kept.out, head.parts[0].out}, kByteInputError);
  compare(p, batches, {embed.out}, kFloatError);
}

TEST_P(Conformance, ExpertsLargerThanABuffer) {
  // Several experts to a buffer of 1 MiB, and several buffers to an expert.
  for (const auto& [count, hidden] : {std::pair{40, 256}, {2, 8192}}) {
    RandomProgram p;
    const Route route{p.value(count), false, p.value(2), p.value(2)};
    const WeightId gate_and_up = p.weight(WeightType::Q8_0, hidden, 128, count);
    const Experts op{.in = p.value(128),
                     .experts = route.experts,
                     .shares = route.shares,
                     .gate = gate_and_up,
                     .up = gate_and_up,
                     .down = p.weight(WeightType::Q8_0, 16, hidden, count),
                     .out = p.value(16)};
    p.add(route);
    p.add(op);
    compare_rows(p, {count == 2 ? 1 : 20}, {op.out}, 2 * kByteInputError);
  }
}

TEST_P(Conformance, FusedNormsReadTheirInputBeforeItsMemoryIsReused) {
  for (const auto kind : {Normalizer::Kind::rms, Normalizer::Kind::layer}) {
    for (const auto& [type, width] : {std::pair{WeightType::Q8_0, 288}, {WeightType::F16, 75}}) {
      RandomProgram p;
      const Norm first{p.value(width), p.normalizer(kind, width), {}, p.value(width)};
      const Linear two_formats{first.out,
                               {{{p.weight(type, width, width)}, p.value(width)},
                                {{p.weight(WeightType::F32, 5, width)}, p.value(5)}}};
      const Norm second{two_formats.parts[0].out, p.normalizer(kind, width), {}, p.value(width)};
      const GatedLinear gated{second.out,
                              {p.weight(type, width, width)},
                              {p.weight(type, width, width)},
                              Activation::silu,
                              p.value(width)};
      for (const Operation& op : std::vector<Operation>{first, two_formats, second, gated}) {
        p.add(op);
      }
      compare_rows(p, {1, 2, 5, 20}, {two_formats.parts[1].out, gated.out},
                   type == WeightType::F16 ? kHalfInputError : kByteInputError);
    }
  }
}

}  // namespace
}  // namespace suri::testing
