#include "runtime/probe.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "runtime/compare.h"
#include "runtime/ferrying_cpu.h"
#include "runtime/sample_program.h"

namespace suri {
namespace {

/// One sequence's rows in a step.
struct ProbeRows {
  int first_position = 0;
  int rows = 0;
  std::vector<int> pages;
};

constexpr int kLongRows = kPageTokens + 6;
constexpr int kShortRows = 3;
/// A GPU may have another kernel for each power of two of rows, up to 128.
constexpr int kFewRows = 5;
constexpr int kDozenRows = 12;
constexpr int kSomeRows = 20;
constexpr int kDozensOfRows = 33;
constexpr int kProbeRows = kLongRows + kShortRows;
constexpr int kProbePages = 3;
/// One row in this many is scored.
constexpr int kScoredEvery = 4;
/// Such spans cross pages, and the runs that a GPU cuts a sequence into.
constexpr int kSpanPositions = 25;
/// The CPU rounds too, and short stretches vary more than whole values do.
constexpr double kProbeAllowance = 0.05;

/// A prompt that crosses a page beside a short one, then a few tokens of the two, then more of the
/// short one, then a token of each, then more of the long one, then one token alone and far on.
/// That sequence names its first page many times, which saves filling them all.
std::array<std::vector<ProbeRows>, 8> probe_steps(bool causal) {
  constexpr int kSkippedPages = pages_for(SampleProgram::kContext) - 2;
  std::vector<int> far(kSkippedPages + 1, 2);
  far.push_back(0);
  const auto resuming = [&](int position) { return causal ? position : 0; };
  constexpr int kThird = kShortRows + kFewRows;
  constexpr int kFourth = kThird + kSomeRows;
  constexpr int kSixth = kLongRows + 2;
  constexpr int kLast = kSixth + kShortRows + kDozenRows;
  static_assert(kFourth + kDozensOfRows < kPageTokens && kLast < 2 * kPageTokens);
  return {{{{0, kLongRows, {2, 0}}, {0, kShortRows, {1}}},
           {{resuming(kShortRows), kFewRows, {1}}, {resuming(kLongRows), 1, {2, 0}}},
           {{resuming(kThird), kSomeRows, {1}}},
           {{resuming(kFourth), kDozensOfRows, {1}}},
           {{resuming(kLongRows + 1), 1, {2, 0}}, {resuming(kFourth + kDozensOfRows), 1, {1}}},
           {{resuming(kSixth), kShortRows, {2, 0}}},
           {{resuming(kSixth + kShortRows), kDozenRows, {2, 0}}},
           {{resuming(kSkippedPages * kPageTokens + kLast), 1, far}}}};
}

bool confines(const Program& program) {
  return std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    const auto* attention = std::get_if<Attention>(&instruction.operation);
    return attention != nullptr && attention->spans == Attention::Spans::confine;
  });
}

/// Pictures that take turns with text or, as in a vision encoder, windows that cover every row.
void add_spans(Batch& batch, bool are_windows) {
  for (int row = 0; row < batch.rows(RowSet::tokens); ++row) {
    const int number = batch.positions[row] / kSpanPositions;
    if (!are_windows && number % 2 == 1) continue;
    const int end = batch.sequences[batch.sequence_of[row]].end_position();
    batch.spans[row] = {number * kSpanPositions, std::min(end, (number + 1) * kSpanPositions)};
  }
}

Batch probe_batch(const std::vector<ProbeRows>& step, const Program& program,
                  SimpleTables& tables) {
  Batch batch;
  for (const ProbeRows& sequence : step) {
    const bool is_long = sequence.pages.size() > 1;
    batch.add(std::vector<Token>(sequence.rows), sequence.first_position,
              tables.make(program, sequence.pages, sequence.first_position, sequence.rows),
              is_long);
  }
  const int rows = batch.rows(RowSet::tokens);
  for (int row = 0; row < rows; ++row) {
    batch.tokens[row] = (37 * row + rows) % SampleProgram::kTokens;
    batch.token_types[row] = row % SampleProgram::kTokenTypes;
    // As in an image, so that a rotation by the wrong axis shows.
    const int position = batch.positions[row];
    batch.coordinates[row] = {position / 2, position / 3, position / 5};
    if (row % kScoredEvery != 2) batch.keep(row, (rows - 1 - row) % kScoredEvery == 0);
  }
  add_spans(batch, confines(program));
  return batch;
}

/// Judges one value, step after step.
class StretchJudge {
 public:
  /// The largest error of any stretch, since the whole would hide a fault in its last few channels.
  /// A stretch that happens to be near zero is judged by the size of the first step's numbers.
  double worst_error(std::span<const float> got, std::span<const float> wanted,
                     std::span<const float> residual) {
    constexpr size_t kStretch = 256;
    if (usual_square_ == 0) {
      usual_square_ =
          Deviation::of(got, wanted, residual).result / static_cast<double>(wanted.size());
    }
    double worst = 0;
    for (size_t at = 0; at < wanted.size() && !std::isnan(worst); at += kStretch) {
      const size_t size = std::min(kStretch, wanted.size() - at);
      Deviation stretch = Deviation::of(got.subspan(at, size), wanted.subspan(at, size),
                                        residual.empty() ? residual : residual.subspan(at, size));
      stretch.result = std::max(stretch.result, usual_square_ * static_cast<double>(size));
      worst = std::max(stretch.relative_error(), worst);  // in this order, a NaN wins
    }
    return worst;
  }

 private:
  double usual_square_ = 0;
};

/// Whether `best` is as `Segment::best_logits` promises.
bool are_the_best(std::span<const TokenLogit> best, std::span<const float> row) {
  if (best.empty()) return true;
  std::vector<float> others(row.begin(), row.end());
  float least = best.front().logit;
  for (const auto [token, logit] : best) {
    if (token < 0 || token >= std::ssize(row) || others[token] != logit) return false;
    others[token] = NAN;  // so that it cannot be listed twice
    least = std::min(least, logit);
  }
  return std::none_of(others.begin(), others.end(), [&](float logit) { return logit > least; });
}

bool offers_the_best(Segment& segment, std::span<const float> logits, size_t width) {
  for (size_t row = 0; row < logits.size() / width; ++row) {
    const auto best = segment.best_logits(static_cast<int>(row));
    if (!are_the_best(best, logits.subspan(row * width, width))) return false;
  }
  return true;
}

/// "Linear, Q4_K 4096 x 256".
std::string describe_sample(const Program& program, const Operation& operation) {
  std::string text(kind_name(operation));
  for (const WeightId id : operands(operation).matrices) {
    const Weight& weight = program.weights[id];
    text += format(", {} {} x {}", type_info(weight.type).name, weight.rows, weight.columns);
  }
  return text;
}

void run_probe(SampleProgram& sample, Backend& gpu, Backend& cpu, bool causal) {
  const Program& program = sample.program();
  if (program.instructions.empty()) return;

  const Cut cut = sample.whole();
  const Capacity capacity{kProbeRows, ceil_div(kProbeRows, kScoredEvery), SampleProgram::kContext,
                          std::vector(program.groups.size(), kProbePages)};
  const auto tested = gpu.compile(program, cut, capacity, {});
  const auto truth = cpu.compile(program, cut, capacity, {});
  std::vector<StretchJudge> judges(program.values.size());
  for (const std::vector<ProbeRows>& step : probe_steps(causal)) {
    SimpleTables tables;
    const Batch batch = probe_batch(step, program, tables);
    KnownValues inputs;
    for (const ValueId value : cut.inputs) {
      inputs[value] = sample.make_input(value, batch.rows(program.values[value].rows));
    }
    const KnownValues got = run_on(program, cut, *tested, batch, inputs);
    const KnownValues wanted = run_on(program, cut, *truth, batch, inputs);
    std::string fused;  // "Norm and ", after an instruction whose output is hidden
    for (const Instruction& instruction : program.instructions) {
      const std::string before = std::exchange(fused, "");
      for (const ValueId value : operands(instruction.operation).outputs) {
        if (!got.contains(value)) {
          fused = format("{} and ", kind_name(instruction.operation));
          continue;
        }
        const double error = judges[value].worst_error(got.at(value), wanted.at(value),
                                                       residual_of(instruction.operation, inputs));
        if (error <= tolerance_of(program, instruction.operation) + kProbeAllowance) continue;
        fail("{} computes {} ({}{}) wrongly: in a {}-row step its error against the CPU is {:.2g}",
             gpu.name(), instruction.name, before, describe_sample(program, instruction.operation),
             batch.rows(RowSet::tokens), error);
      }
    }
    if (program.logits &&
        !offers_the_best(*tested, got.at(*program.logits), program.values[*program.logits].width)) {
      fail("{} chooses the best logits wrongly, in a {}-row step", gpu.name(),
           batch.rows(RowSet::tokens));
    }
  }
}

}  // namespace

void probe_gpu(const Program& model, const Placement& placement, Backend& gpu, Backend& cpu,
               bool causal) {
  SampleProgram sample(model);
  for (const PlacedCut& placed : placement) {
    if (placed.backend == &gpu) sample.imitate(placed.cut);
  }
  run_probe(sample, gpu, cpu, causal);
}

void probe_ferry(const Program& model, const FerryPlan& ferry, Backend& cpu) {
  if (ferry.empty()) return;
  SampleProgram sample(model);
  for (const auto& [i, least_rows] : ferry.least_rows) sample.imitate({i, i + 1});
  run_probe(sample, *make_ferrying_cpu(cpu, ferry.for_all_of(sample.program())), cpu, true);
}

}  // namespace suri
