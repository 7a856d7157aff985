// Two sound devices differ by a percent or more, as each rounds its inputs in its own way. But that
// difference is noise, and has almost no part along the result itself. So the GPU's results are
// fitted as (1 + bias) times the CPU's, plus noise, and the bias is judged far more strictly.

#include "runtime/agreement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

#include "base/format.h"
#include "runtime/compare.h"
#include "suri/cancel.h"

namespace suri {
namespace {

/// Steps of one size, whose rows are judged together.
struct Phase {
  const char* name;
  int rows;
  int steps;
};

/// A GPU has other kernels for each. Those for more than 64 rows serve all long prompts.
constexpr std::array<Phase, 3> kPhases = {
    {{"in a prompt", kPageTokens + 2, 1}, {"in a short step", 6, 1}, {"in decoding", 1, 6}}};
constexpr std::array kPhasePages = {0, 1};
/// Of a prompt's rows, one in this many is kept, and one in that many scored.
constexpr int kKeptOneIn = 4;
constexpr int kScoredOneIn = 16;

/// See `allowed_bias`.
constexpr double kLeastBiasAllowed = 0.004;
constexpr double kStandardErrors = 4;
/// For the middle row's whole error.
constexpr double kGrossError = 0.3;
/// In a product with fewer channels, noise cannot be told from bias.
constexpr int kFewestFittedChannels = 32;
/// A row's sum of squares, beyond which a device may overflow through no fault of its own.
constexpr double kWildEnergy = 1e30;

struct TrialStep {
  size_t phase = 0;
  Batch batch;
  /// What has been computed so far, and is still wanted.
  KnownValues known;
};

/// The tokens and the positions that the program's tables have rows for.
std::pair<int, int> table_sizes(const Program& program) {
  int tokens = INT32_MAX;
  int positions = INT32_MAX;
  for (const Instruction& instruction : program.instructions) {
    const auto* embed = std::get_if<Embed>(&instruction.operation);
    if (embed == nullptr || embed->ngrams) continue;
    tokens = std::min(tokens, program.weights[embed->tokens].rows);
    if (embed->positions) positions = std::min(positions, program.weights[*embed->positions].rows);
  }
  return {tokens, positions};
}

/// One sequence of random tokens or, in an encoder, one for each step.
std::vector<TrialStep> trial_steps(const Program& program, bool causal, SimpleTables& tables) {
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a verdict should repeat
  const auto [vocabulary, positions] = table_sizes(program);
  std::vector<TrialStep> steps;
  int first = 0;
  for (size_t phase = 0; phase < kPhases.size(); ++phase) {
    for (int repeat = 0; repeat < kPhases[phase].steps; ++repeat) {
      std::vector<Token> tokens(std::min(kPhases[phase].rows, positions));
      for (Token& token : tokens) token = static_cast<Token>(random() % vocabulary);
      const auto rows = static_cast<int>(tokens.size());
      if (!causal || rows > positions - first) first = 0;
      TrialStep& step = steps.emplace_back();
      step.phase = phase;
      const auto pages = std::span(kPhasePages).first(pages_for(first + rows));
      step.batch.add(tokens, first, tables.make(program, pages, first, rows));
      for (int row = 0; row < rows; ++row) {
        const int after = phase == 0 ? rows - 1 - row : 0;
        if (!causal || after % kKeptOneIn == 0) step.batch.keep(row, after % kScoredOneIn == 0);
      }
      if (phase == 0) add_made_up_spans(program, causal, step.batch);
      step.known = made_up_fed(program, step.batch, random);
      first += rows;
    }
  }
  return steps;
}

/// How one value of the GPU's differs from the CPU's, over some rows.
class Fit {
 public:
  /// `residual` may be empty. It is left out of the result, as in `Deviation`.
  void add(std::span<const float> got, std::span<const float> wanted,
           std::span<const float> residual, size_t width) {
    last_result_.resize(width);
    for (size_t at = 0; at < wanted.size(); at += width) {
      Row row{Deviation::of(got.subspan(at, width), wanted.subspan(at, width),
                            residual.empty() ? residual : residual.subspan(at, width))};
      double overlap = 0;
      for (size_t i = at; i < at + width; ++i) {
        const double own = residual.empty() ? wanted[i] : wanted[i] - residual[i];
        row.along += (static_cast<double>(got[i]) - wanted[i]) * own;
        overlap += own * std::exchange(last_result_[i - at], own);
      }
      if (overlap != 0 && !rows_.empty())
        row.likeness = std::pow(overlap * overlap / row.result / rows_.back().result, 2);
      rows_.push_back(row);
    }
  }

  bool is_wild_on_cpu() const {
    return std::ranges::any_of(rows_, [](const Row& row) { return !(row.result < kWildEnergy); });
  }

  /// The first three are shares of the result's size.
  struct Result {
    double bias = 0;
    double noise = 0;
    /// Infinite if a number is not finite.
    double middle_error = 0;
    /// The share of a row's noise that looks like bias. It is small unless a few directions make up
    /// most of the result, as in GPT-2's logits.
    double mimicry = 0;
    /// Near one if the rows all point one way, and so may all be rounded alike.
    double likeness = 0;
    double rows = 1;
  };

  /// Rows count alike, so that one with outliers does not decide; but small ones count less.
  Result solve() const {
    std::vector<double> numbers;
    for (const Row& row : rows_) {
      if (!std::isfinite(row.difference)) return {.middle_error = INFINITY};
      numbers.push_back(row.result);
    }
    const double usual = middle_of(numbers);
    if (usual == 0) return {};
    const auto weight_of = [&](const Row& row) { return 1 / std::max(row.result, usual); };
    Row sum;
    numbers.clear();
    for (const Row& row : rows_) {
      sum.difference += weight_of(row) * row.difference;
      sum.result += weight_of(row) * row.result;
      sum.along += weight_of(row) * row.along;
      sum.likeness += row.likeness / std::max(1.0, static_cast<double>(rows_.size()) - 1);
      numbers.push_back(weight_of(row) * row.difference);
    }
    const double bias = sum.along / sum.result;
    const double noise = std::max(0.0, sum.difference - bias * sum.along);
    double scatter = 0;  // of the rows' own biases
    for (const Row& row : rows_) {
      scatter += std::pow(weight_of(row) * (row.along - bias * row.result), 2);
    }
    return {bias,
            std::sqrt(noise / sum.result),
            std::sqrt(middle_of(numbers)),
            scatter < noise ? std::sqrt(scatter / noise) : 1,
            sum.likeness,
            sum.result};
  }

 private:
  struct Row : Deviation {
    /// The sum of each difference times its result.
    double along = 0;
    /// The fourth power of its result's cosine with the one before.
    double likeness = 0;
  };

  static double middle_of(std::vector<double>& numbers) {
    std::ranges::sort(numbers);
    return numbers.empty() ? 0 : numbers[numbers.size() / 2];
  }

  std::vector<Row> rows_;
  std::vector<double> last_result_;
};

/// Beyond a constant, some of the noise may count as bias: by chance, by rounding that repeats in
/// every row, and where coarse rounding turns small numbers into zeros.
double allowed_bias(const Fit::Result& fit, double mimicry) {
  const double chance = kStandardErrors * mimicry / std::sqrt(fit.rows);
  return kLeastBiasAllowed + fit.noise * (chance + fit.likeness + fit.noise);
}

/// Whether a value lists experts or blocks. At a near tie, sound devices may choose differently.
bool is_a_choice(const Operation& operation, ValueId value) {
  const auto* route = std::get_if<Route>(&operation);
  return route != nullptr ? value == route->experts
                          : std::holds_alternative<ChooseBlocks>(operation);
}

/// Gives out every value but those inside a pair that a GPU may fuse, so that it does.
Cut revealing_cut(const Program& program, size_t begin, size_t end) {
  Cut cut = transparent_cut(program, begin, end);
  for (const size_t i : feeding_only_next(program, Cut::of(program, begin, end))) {
    const Operation& first = program.instructions[i].operation;
    const Operation& second = program.instructions[i + 1].operation;
    const bool is_product =
        std::holds_alternative<Linear>(second) || std::holds_alternative<GatedLinear>(second);
    if (std::holds_alternative<RopeStore>(first) ||
        (std::holds_alternative<Norm>(first) && is_product)) {
      std::erase(cut.outputs, operands(first).outputs.front());
    }
  }
  return cut;
}

class Comparison {
 public:
  Comparison(const ShortModel& model, Backend& gpu, Backend& cpu, bool causal)
      : model_(model),
        program_(model.program),
        gpu_(gpu),
        cpu_(cpu),
        steps_(trial_steps(program_, causal, tables_)) {
    capacity_.pages.assign(program_.groups.size(), kPhasePages.size());
    for (const TrialStep& step : steps_) {
      const Batch& batch = step.batch;
      capacity_.rows = std::max(capacity_.rows, batch.rows(RowSet::tokens));
      capacity_.scored_rows = std::max(capacity_.scored_rows, batch.rows(RowSet::scored));
      capacity_.context = std::max(capacity_.context, batch.sequences.front().end_position());
    }
  }

  /// Takes one layer, or one device's part of a layer, at a time.
  Agreement run() {
    const std::vector<Instruction>& instructions = program_.instructions;
    size_t begin = 0;
    for (const size_t end : cut_points(program_)) {
      if (end < instructions.size() && instructions[end].layer == instructions[begin].layer &&
          model_.is_on_gpu[end] == model_.is_on_gpu[begin]) {
        continue;
      }
      if (model_.is_on_gpu[begin]) {
        compare(revealing_cut(program_, begin, end));
      } else {
        compute(transparent_cut(program_, begin, end));
      }
      if (agreement_.fault || !agreement_.is_complete) break;
      release(begin, end);
      begin = end;
    }
    return agreement_;
  }

 private:
  using PhaseFits = std::array<Fit, kPhases.size()>;
  using Fits = std::map<ValueId, PhaseFits>;

  std::unique_ptr<Segment> compile_on_cpu(const Program& program, const Cut& cut) {
    Capacity from_file = capacity_;
    from_file.resident_share = 0;
    return cpu_.compile(program, cut, from_file, {});
  }

  void run_steps(const Cut& cut, Segment& segment) {
    for (TrialStep& step : steps_) {
      CancelScope::check();
      step.known.merge(run_on(program_, cut, segment, step.batch, step.known));
    }
  }

  void compute(const Cut& cut) {
    run_steps(cut, *compile_on_cpu(program_, cut));
    for (const TrialStep& step : steps_) {
      for (const ValueId id : cut.outputs) {
        Fit fit;
        fit.add(step.known.at(id), step.known.at(id), {}, program_.values[id].width);
        if (fit.is_wild_on_cpu()) agreement_.is_complete = false;
      }
    }
  }

  void compare(const Cut& cut) {
    run_steps(cut, *gpu_.compile(program_, cut, capacity_, {}));
    const Fits fits = repeat_on_cpu(cut);
    std::string fused;  // "Norm and ", after an instruction whose output is hidden
    for (const Instruction& instruction : cut.instructions(program_)) {
      const std::string kind = std::exchange(fused, "").append(kind_name(instruction.operation));
      for (const ValueId id : operands(instruction.operation).outputs) {
        if (std::ranges::any_of(fits.at(id), &Fit::is_wild_on_cpu)) {
          agreement_.is_complete = false;
          return;
        }
        if (std::ranges::find(cut.outputs, id) == cut.outputs.end()) fused = kind + " and ";
        if (is_a_choice(instruction.operation, id)) continue;
        if (const std::optional<std::string> error = judge(instruction, id, fits.at(id))) {
          agreement_.fault = format("computes {} ({}) wrongly on this model's weights: {}",
                                    instruction.name, kind, *error);
          return;
        }
      }
    }
  }

  /// Each operation reads a copy of what the GPU made, and not what the CPU has just made.
  Fits repeat_on_cpu(const Cut& tested) {
    Program program = program_;
    std::map<ValueId, ValueId> copies;
    for (const ValueId id : tested.outputs) {
      copies[id] = program.add_value(program_.values[id].width, program_.values[id].rows);
    }
    for (size_t i = tested.begin; i < tested.end; ++i) {
      replace_inputs(program.instructions[i].operation, copies);
    }
    const Cut cut = transparent_cut(program, tested.begin, tested.end);
    const std::unique_ptr<Segment> segment = compile_on_cpu(program, cut);
    Fits fits;
    for (TrialStep& step : steps_) {
      CancelScope::check();
      KnownValues& got = step.known;
      for (const auto& [id, copy] : copies) got[copy] = std::move(got.at(id));
      const KnownValues wanted = run_on(program, cut, *segment, step.batch, got);
      for (const auto& [id, copy] : copies) got[id] = std::move(got.extract(copy).mapped());
      got.insert(wanted.begin(), wanted.end());  // only the hidden values are new
      for (const Instruction& instruction : tested.instructions(program_)) {
        for (const ValueId id : operands(instruction.operation).outputs) {
          fits[id][step.phase].add(got.at(id), wanted.at(id),
                                   residual_of(instruction.operation, got),
                                   program_.values[id].width);
        }
      }
    }
    return fits;
  }

  std::optional<std::string> judge(const Instruction& instruction, ValueId id,
                                   const PhaseFits& fits) {
    const bool is_narrow = !operands(instruction.operation).matrices.empty() &&
                           program_.values[id].width < kFewestFittedChannels;
    // It comes from the weights more than from the kernel, and a few rows may understate it.
    double mimicry = 0;
    for (const Fit& fit : fits) mimicry = std::max(mimicry, fit.solve().mimicry);
    for (size_t phase = 0; phase < kPhases.size(); ++phase) {
      const Fit::Result fit = fits[phase].solve();
      const char* when = kPhases[phase].name;
      if (std::isinf(fit.middle_error)) return format("{} its results are not finite", when);
      if (is_narrow) continue;
      if (fit.middle_error > kGrossError) {
        return format("{} its error against the CPU is {:.2g}", when, fit.middle_error);
      }
      const double bias = std::abs(fit.bias);
      if (const double allowed = allowed_bias(fit, mimicry); bias > allowed) {
        return format("{} its results are {:.1f}% {} than the CPU's, and rounding explains {:.1f}%",
                      when, 100 * bias, fit.bias > 0 ? "larger" : "smaller", 100 * allowed);
      }
      agreement_.largest_bias = std::max(agreement_.largest_bias, bias);
    }
    return std::nullopt;
  }

  /// Gives up the values that nothing after these instructions reads, and their pages of the file.
  void release(size_t begin, size_t end) {
    const Cut rest = Cut::of(program_, end, program_.instructions.size());
    for (TrialStep& step : steps_) {
      std::erase_if(step.known, [&](const auto& value) {
        return std::ranges::find(rest.inputs, value.first) == rest.inputs.end();
      });
    }
    for (size_t i = begin; i < end; ++i) {
      for (const WeightId id : operands(program_.instructions[i].operation).matrices) {
        const Weight& weight = program_.weights[id];
        for (int matrix = 0; weight.file && matrix < weight.count; ++matrix) {
          weight.file->evict(weight.bytes_around(matrix, 0, weight.rows));
        }
      }
    }
  }

  const ShortModel& model_;
  const Program& program_;
  Backend& gpu_;
  Backend& cpu_;
  SimpleTables tables_;
  std::vector<TrialStep> steps_;
  Capacity capacity_;
  Agreement agreement_;
};

}  // namespace

Agreement compare_with_cpu(const ShortModel& model, Backend& gpu, Backend& cpu, bool causal) {
  if (model.program.instructions.empty()) return {};
  return Comparison(model, gpu, cpu, causal).run();
}

}  // namespace suri
