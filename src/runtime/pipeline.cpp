#include "runtime/pipeline.h"

#include <algorithm>
#include <cmath>

namespace suri {
namespace {

/// What a pass over the weights costs besides its rows, in rows; and the rows that products take
/// together.
struct PassCost {
  double rows;
  int tile;
};
constexpr PassCost kCpuPass = {5, 16};
constexpr PassCost kGpuPass = {128, 64};

bool is_own_cpu(const PlacedCut& placed) {
  return !placed.backend->is_gpu() && !placed.backend->is_remote();
}

size_t first_lane_stage(const Placement& placement) {
  const auto first = std::ranges::find_if_not(placement, is_own_cpu);
  return std::min<size_t>(first - placement.begin(), placement.size() - 1);
}

/// A device is used by one thread, so a stage has a lane only if it has its device to itself.
size_t count_lanes(const Placement& placement) {
  const size_t first = first_lane_stage(placement);
  size_t end = first;
  while (end + 1 < placement.size() && !is_own_cpu(placement[end]) &&
         std::ranges::count(placement, placement[end].backend, &PlacedCut::backend) == 1) {
    ++end;
  }
  return end - first;
}

/// A row goes to few experts, so it takes this many times as many to repay a pass over them.
double sparsity_of(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    if (const auto* mixture = std::get_if<Experts>(&instruction.operation)) {
      return static_cast<double>(program.weights[mixture->down].count) /
             program.values[mixture->experts].width;
    }
  }
  return 1;
}

}  // namespace

uint64_t bytes_of_values(const Program& program, std::span<const ValueId> ids,
                         const Capacity& capacity) {
  uint64_t bytes = 0;
  for (const ValueId id : ids) {
    const Value& value = program.values[id];
    bytes += sizeof(float) * value.width * capacity.max_rows(value.rows);
  }
  return bytes;
}

int Pipeline::devices_at_once(const Placement& placement) {
  return static_cast<int>(count_lanes(placement)) + 1;
}

uint64_t Pipeline::host_bytes(const Program& program, const Placement& placement,
                              const Capacity& capacity) {
  uint64_t under_way = bytes_of_values(program, program.fed, capacity);
  for (const PlacedCut& placed : std::span(placement).first(placement.size() - 1)) {
    under_way += bytes_of_values(program, placed.cut.outputs, capacity);
  }
  return under_way * devices_at_once(placement) +
         bytes_of_values(program, placement.back().cut.outputs, capacity);
}

Pipeline::Pipeline(const Program& program, const Placement& placement,
                   std::span<const Stage> stages, int most_rows, Profiler* profiler)
    : program_(program),
      stages_(stages),
      most_rows_(most_rows),
      profiler_(profiler),
      has_gpu_(std::ranges::any_of(placement, &Backend::is_gpu, &PlacedCut::backend)),
      first_lane_stage_(first_lane_stage(placement)),
      lanes_(count_lanes(placement)) {}

/// With L lanes, R rows in pieces of P take (R / P + L) turns of (P + the cost of a pass). That is
/// least where P is the square root below. Other steps fill the idle turns as well as pieces do.
int Pipeline::piece_rows_for(int rows) const {
  const PassCost pass = has_gpu_ ? kGpuPass : kCpuPass;
  double wanted = most_rows_;
  if (under_way_.empty() && !lanes_.empty()) {
    const auto lanes = static_cast<double>(lanes_.size());
    wanted = std::min(wanted, std::sqrt(rows * pass.rows * sparsity_of(program_) / lanes));
  }
  const auto pieces = static_cast<int>(std::ceil(rows / wanted));
  return std::min(most_rows_, round_up(ceil_div(rows, pieces), pass.tile));
}

void Pipeline::run(const Stage& stage, Passage& passage, bool keeps_outputs) const {
  const Batch& batch = passage.piece.batch;
  for (const ValueId id : stage.cut.inputs) {
    if (!stage.feed(program_, id, batch)) stage.segment->write(id, passage.values.at(id));
  }
  stage.run(batch, passage.seconds);
  if (keeps_outputs) return stage.wait();
  for (const ValueId id : stage.cut.outputs) {
    const Value& value = program_.values[id];
    std::vector<float>& rows = passage.values[id];
    rows.resize(static_cast<size_t>(value.width) * batch.rows(value.rows));
    stage.segment->read(id, 0, rows);
  }
}

void Pipeline::start(const Batch& batch) {
  finished_.clear();
  std::vector<Piece> pieces =
      divide_step(program_, batch, piece_rows_for(batch.rows(RowSet::tokens)));
  Step& step = under_way_.emplace_back(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    Passage& passage = step[i];
    passage.piece = std::move(pieces[i]);
    if (profiler_ != nullptr) passage.seconds.resize(program_.instructions.size());
    for (const Stage& stage : stages_.first(first_lane_stage_)) run(stage, passage);
    for (size_t lane = 0; lane < lanes_.size(); ++lane) {
      passage.is_through = lanes_[lane].post([this, lane, &passage, before = passage.is_through] {
        if (before.valid()) before.get();
        run(stages_[first_lane_stage_ + lane], passage);
      });
    }
  }
}

void Pipeline::finish() {
  finished_.clear();
  Step& step = under_way_.front();
  for (Passage& passage : step) {
    if (passage.is_through.valid()) passage.is_through.get();
    for (const Stage& stage : stages_.subspan(first_lane_stage_ + lanes_.size())) {
      run(stage, passage, &stage == &stages_.back() && &passage == &step.back());
    }
    if (profiler_ != nullptr) profiler_->add(program_, passage.piece.batch, passage.seconds);
  }
  finished_ = std::move(step);
  under_way_.pop_front();
}

void Pipeline::read(ValueId value, int first_row, std::span<float> rows) const {
  const auto [width, set] = program_.values[value];
  for (const Passage& passage : finished_) {
    const int skipped = first_row - passage.piece.first(set);
    const int count =
        std::min(passage.piece.batch.rows(set) - skipped, static_cast<int>(rows.size() / width));
    if (count <= 0) continue;
    const std::span<float> own = rows.first(static_cast<size_t>(count) * width);
    if (const auto held = passage.values.find(value); held != passage.values.end()) {
      std::copy_n(&held->second[static_cast<size_t>(skipped) * width], own.size(), own.begin());
    } else {
      stages_.back().segment->read(value, skipped, own);
    }
    first_row += count;
    rows = rows.subspan(own.size());
  }
}

std::span<const TokenLogit> Pipeline::best_logits(int row) const {
  const Passage& last = finished_.back();
  if (row < last.piece.first_scored || last.values.contains(program_.logits.value())) return {};
  return stages_.back().segment->best_logits(row - last.piece.first_scored);
}

void Pipeline::use(size_t stage, const std::function<void()>& work, bool waits) {
  if (stage < first_lane_stage_ || stage >= first_lane_stage_ + lanes_.size()) return work();
  const std::shared_future<void> done = lanes_[stage - first_lane_stage_].post(work);
  if (waits) done.get();
}

}  // namespace suri
