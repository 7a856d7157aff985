// Every back end's recurrent layers against the reference, and against themselves.

#include "backends/conformance.h"

namespace suri::testing {
namespace {

/// The first page of a table is the snapshot to start from, and the others follow some rows.
class Steps {
 public:
  void next() { batches.emplace_back(); }
  void add(int rows, int from, int to, const std::map<int, int>& checkpoints = {}) {
    std::vector<int>& table = tables_.emplace_back(rows + 1, kNoPage);
    table.front() = from;
    table.back() = to;
    for (const auto& [after_rows, page] : checkpoints) table[after_rows] = page;
    batches.back().add(std::vector<Token>(rows), 0, {{}, table});
  }

  std::vector<Batch> batches{1};

 private:
  std::deque<std::vector<int>> tables_;
};

/// Sequences that start from nothing, go on in place, move to other pages and go back.
Steps ragged_steps(int longest) {
  Steps steps;
  steps.add(2, kNoPage, 5);
  steps.add(longest, kNoPage, 0, {{1, 1}, {longest / 2, 2}});
  steps.add(1, kNoPage, 3);
  steps.next();
  steps.add(1, 0, 0);
  steps.add(1, 3, 4);
  steps.add(1, 5, 5);
  steps.next();
  steps.add(4, 2, 6, {{1, 2}});
  steps.add(2, 1, 1);
  steps.add(1, kNoPage, 0);
  steps.next();
  for (const int page : {6, 2, 4, 1, 0}) steps.add(1, page, page);
  return steps;
}

TEST_P(Conformance, ConvolutionOverRaggedStepsAndSnapshots) {
  pages_ = {1, 7};
  // The widest puts a sequence in several slabs on the smallest Vulkan device.
  for (const auto& [taps, width] :
       {std::pair{2, 1}, {3, 64}, {Convolution::kMostTaps, 37}, {4, 4100}}) {
    SCOPED_TRACE(width);
    RandomProgram p;
    const Convolution op = p.convolution(p.value(width), taps, taps != 3);
    p.add(op);
    compare(p, ragged_steps(70).batches, {op.out}, kFloatError);
  }
}

TEST_P(Conformance, ScansOverRaggedStepsAndSnapshots) {
  pages_ = {1, 7};
  using enum Scan::Rule;
  struct Case {
    Scan::Rule rule;
    State state;
    int key_heads;
    bool take_turns;
    int rows;
  };
  // The fourth is in several shards on the smallest Vulkan device, and the last in several slabs.
  for (const Case& c : {Case{delta, {1, 1, 1}, 1, false, 9},
                        {delta, {6, 20, 37}, 2, true, 70},
                        {delta, {6, 32, 32}, 3, false, 9},
                        {delta, {4, 128, 128}, 2, true, 9},
                        {mamba, {4, 128, 64}, 2, false, 9},
                        {mamba, {3, 256, 5}, 1, false, 9},
                        {mamba, {64, 7, 64}, 8, false, 70}}) {
    SCOPED_TRACE(std::to_string(c.state.key_size) + " by " + std::to_string(c.state.value_size));
    RandomProgram p;
    Scan op = p.scan(c.rule, c.state, c.key_heads);
    op.take_turns = c.take_turns;
    p.add(op);
    // A single number can cancel, which magnifies its error.
    compare(p, ragged_steps(c.rows).batches, {op.out},
            (c.state.heads == 1 ? 100 : 1) * kFloatError);
  }
}

TEST_P(Conformance, ScansWithExtremeSteps) {
  pages_ = {1, 7};
  for (const Scan::Rule rule : {Scan::Rule::delta, Scan::Rule::mamba}) {
    RandomProgram p;
    Scan op = p.scan(rule, {6, 8, 8}, 1);
    op.step_bias = {-200, -18, -8, 8, 30, 200};
    op.rates = {-1, -1e4F, -100, -1e-3F, -1e-3F, -50};
    p.add(op);
    compare(p, ragged_steps(9).batches, {op.out}, kFloatError);
  }
}

TEST_P(Conformance, RecurrentBitsDoNotDependOnStepsThreadsOrCopies) {
  constexpr int kRows = 50;
  for (const Scan::Rule rule : {Scan::Rule::delta, Scan::Rule::mamba}) {
    RandomProgram p;
    Scan scan = p.scan(rule, {4, 24, 40}, 2);
    const Convolution convolution = p.convolution(scan.in, 4, true);
    scan.in = convolution.out;
    p.add(convolution);
    p.add(scan);
    p.program.hidden = scan.out;
    const Cut cut = whole(p.program);
    const Capacity capacity{kRows, 1, kRows, {1, 3}};
    Inputs inputs;
    for (const ValueId id : cut.inputs)
      inputs[id] = p.normal(size_t{kRows} * p.program.values[id].width);

    const auto run = [&](Segment& segment, int first, int rows, int from, int to, Floats& results) {
      for (const auto& [id, all] : inputs) {
        const size_t width = p.program.values[id].width;
        segment.write(id, std::span(all).subspan(first * width, rows * width));
      }
      Steps steps;
      steps.add(rows, first == 0 ? kNoPage : from, to);
      segment.run(steps.batches.front(), {});
      results.resize(size_t{160} * (first + rows));
      segment.read(scan.out, 0, std::span(results).last(size_t{160} * rows));
    };
    Floats at_once;
    run(*device_->compile(p.program, cut, capacity, {}), 0, kRows, 0, 0, at_once);

    const auto backend = GetParam().make(3, true);
    const std::array segments = {backend->compile(p.program, cut, capacity, {}),
                                 backend->compile(p.program, cut, capacity, {})};
    std::vector<std::byte> exported(backend->measure(p.program, cut, capacity).page[1]);
    Floats in_parts;
    for (int done = 0, turn = 0; done < kRows; turn ^= 1) {
      const int rows = std::min(kRows - done, std::array{1, 1, 2, 3, 17}.at(p.between(0, 4)));
      run(*segments[turn], done, rows, 0, 1, in_parts);
      segments[turn]->copy_page(1, 1, 2);
      segments[turn]->export_page(1, 2, exported);
      segments[turn ^ 1]->import_page(1, 0, exported);
      done += rows;
    }
    EXPECT_TRUE(in_parts == at_once);
  }
}

}  // namespace
}  // namespace suri::testing
