#include "runtime/check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/compare.h"
#include "runtime/ferrying_cpu.h"

namespace suri {

std::vector<OperationCheck> check_device(const Program& program, std::span<const Token> tokens,
                                         bool causal, const Placement& placement,
                                         Backend& reference, const Progress& progress,
                                         const FerryPlan& ferry) {
  const auto count = static_cast<int>(tokens.size());
  std::vector<int> pages(pages_for(count));
  std::iota(pages.begin(), pages.end(), 0);
  const Capacity capacity{count, 1, count, std::vector(program.groups.size(), pages_for(count))};

  SimpleTables tables;
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a check should repeat
  struct Step {
    Batch batch;
    KnownValues known;
  };
  std::vector<Step> steps;
  const int split = causal && count > 1 ? count - 1 : count;
  for (int first = 0; first < count; first += split) {
    Batch& batch = steps.emplace_back().batch;
    const int rows = std::min(split, count - first);
    batch.add(tokens.subspan(first, rows), first, tables.make(program, pages, first, rows));
    auto& earlier = batch.sequences.back().earlier;
    std::copy_n(tokens.first(first).rbegin(), std::min<size_t>(first, earlier.size()),
                earlier.begin());
    for (int row = 0; row < rows; ++row) batch.keep(row, row + 1 == rows);
    add_made_up_spans(program, causal, batch);
    steps.back().known = made_up_fed(program, batch, random);
  }

  std::vector<OperationCheck> checks;
  std::vector<uint64_t> bytes_before = {0};  // the weights of the instructions before each
  for (const Instruction& instruction : program.instructions) {
    bytes_before.push_back(bytes_before.back());
    for (const WeightId id : operands(instruction.operation).matrices) {
      bytes_before.back() += program.weights[id].bytes();
    }
    checks.push_back({instruction.layer, instruction.name,
                      std::string(kind_name(instruction.operation)), 0,
                      tolerance_of(program, instruction.operation)});
  }
  auto placed = placement.begin();
  Program part = program;
  std::map<StateId, size_t> stores;
  for (size_t last = 0; last < program.instructions.size(); ++last) {
    // Each instruction runs alone, except that attention needs the store that it reads.
    const Operation& own = program.instructions[last].operation;
    if (const auto* store = std::get_if<RopeStore>(&own)) {
      stores[store->state] = last;
      continue;
    }
    std::vector<size_t> indices = {last};
    if (const auto* attention = std::get_if<Attention>(&own))
      indices = {stores.at(attention->state), last};
    part.instructions.clear();
    for (const size_t i : indices) part.instructions.push_back(program.instructions[i]);

    while (placed->cut.end <= last) ++placed;
    const Cut cut = transparent_cut(part, 0, indices.size());
    const auto truth = reference.compile(part, cut, capacity, {});
    for (Step& step : steps) step.known.merge(run_on(part, cut, *truth, step.batch, step.known));
    const auto judge = [&](Segment& segment, const char* remark) {
      for (const Step& step : steps) {
        const KnownValues got = run_on(part, cut, segment, step.batch, step.known);
        for (const size_t i : indices) {
          const Operation& operation = program.instructions[i].operation;
          for (const ValueId value : operands(operation).outputs) {
            const double error = Deviation::of(got.at(value), step.known.at(value),
                                               residual_of(operation, step.known))
                                     .relative_error();
            if (std::isnan(checks[i].error) || error <= checks[i].error) continue;
            checks[i].error = error;
            checks[i].name = program.instructions[i].name + remark;
          }
        }
      }
    };
    judge(*placed->backend->compile(part, cut, capacity, {}), "");
    if (ferry.least_rows.contains(last)) {
      const auto ferrying = make_ferrying_cpu(*placed->backend, ferry.for_all_of(part));
      judge(*ferrying->compile(part, cut, capacity, {}), " (ferried)");
    }
    if (progress && bytes_before[last + 1] > bytes_before[last]) {
      progress("checking", bytes_before[last + 1], bytes_before.back());
    }
  }
  return checks;
}

}  // namespace suri
