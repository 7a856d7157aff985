#include "runtime/runner.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "program/mappings.h"
#include "runtime/pipeline.h"

namespace suri {
namespace {

bool multiplies(const Program& program, const Cut& cut) {
  const auto instructions = cut.instructions(program);
  return std::any_of(instructions.begin(), instructions.end(), [](const Instruction& instruction) {
    return !operands(instruction.operation).matrices.empty();
  });
}

}  // namespace

Runner::Runner(const Program& program, const Placement& placement, const Capacity& capacity,
               const Progress& progress, Profiler* profiler, bool is_pipelined)
    : program_(program),
      capacity_(capacity),
      files_(mappings_of(program)),
      profiler_(profiler),
      maker_(program.values.size()) {
  size_t largest_input = 0;
  for (const auto& [backend, cut] : placement) {
    // Only the last cut is not waited for, and a table lookup before it takes no time.
    runs_in_background_ = backend->runs_in_background() && row_cost_ == 0;
    if (multiplies(program, cut)) row_cost_ = std::max(row_cost_, backend->row_cost());
    last_stages_[backend] = stages_.size();
    stages_.push_back({cut, backend->compile(program, cut, capacity, progress), backend});
    for (const ValueId value : cut.outputs) maker_[value] = stages_.back().segment.get();
    for (const ValueId id : cut.inputs) {
      if (maker_[id] == nullptr) continue;  // it is fed
      const Value& value = program.values[id];
      largest_input =
          std::max(largest_input, static_cast<size_t>(value.width) * capacity.max_rows(value.rows));
    }
  }
  // Other hosts have been loading meanwhile.
  for (const Stage& stage : stages_) {
    if (stage.backend->is_remote()) stage.wait();
  }
  if (is_pipelined) {
    pipeline_ = std::make_unique<Pipeline>(program, placement, stages_, capacity.rows, profiler);
    runs_in_background_ = false;
  } else {
    in_transit_.resize(largest_input);
  }
  if (profiler != nullptr) seconds_.resize(program.instructions.size());
  check_files();
}

Runner::~Runner() = default;

int Runner::steps_at_once() const { return pipeline_ ? pipeline_->steps_at_once() : 1; }

void Runner::check_files() {
  for (const Mapping* file : files_) file->check_unchanged();
  has_checked_files_ = true;
}

void Runner::write_inputs(const Stage& stage, const Batch& batch) {
  for (const ValueId id : stage.cut.inputs) {
    if (stage.feed(program_, id, batch)) continue;
    const Value& value = program_.values[id];
    const auto rows =
        std::span(in_transit_).first(static_cast<size_t>(value.width) * batch.rows(value.rows));
    if (!rows.empty()) maker_[id]->read(id, 0, rows);
    stage.segment->write(id, rows);
  }
}

void Runner::run(const Batch& batch) {
  // Checking afterwards is what keeps results right. This spares a fault, which a host program that
  // has replaced the handler for SIGBUS would not survive.
  check_files();
  has_checked_files_ = false;
  if (pipeline_) return pipeline_->start(batch);
  for (const Stage& stage : stages_) {
    write_inputs(stage, batch);
    stage.run(batch, seconds_);
  }
  if (profiler_ != nullptr) profiler_->add(program_, batch, seconds_);
}

bool Runner::advance(const Batch& batch, size_t& done) {
  check_files();
  const Stage& stage =
      *std::ranges::find_if(stages_, [&](const Stage& each) { return done < each.cut.end; });
  if (done == stage.cut.begin) write_inputs(stage, batch);
  Stopwatch watch;
  if (stage.segment->run_one(batch, done)) {
    if (!seconds_.empty()) seconds_[done] = watch.lap();
    ++done;
  } else {
    stage.run(batch, seconds_);
    done = stage.cut.end;
  }
  if (done < program_.instructions.size()) return false;
  wait();
  if (profiler_ != nullptr) profiler_->add(program_, batch, seconds_);
  return true;
}

void Runner::wait() {
  if (pipeline_) {
    pipeline_->finish();
  } else {
    for (const auto& [device, last] : last_stages_) stages_[last].wait();
  }
  check_files();
}

void Runner::read(ValueId value, int first_row, std::span<float> rows) {
  if (pipeline_) {
    pipeline_->read(value, first_row, rows);
  } else {
    maker_[value]->read(value, first_row, rows);
  }
  if (!has_checked_files_) check_files();
}

std::span<const TokenLogit> Runner::best_logits(int row) {
  const std::span<const TokenLogit> best =
      pipeline_ ? pipeline_->best_logits(row) : maker_[program_.logits.value()]->best_logits(row);
  if (!has_checked_files_) check_files();
  return best;
}

void Runner::use(const Stage& stage, const std::function<void()>& work, bool waits) {
  if (!pipeline_) return work();
  pipeline_->use(&stage - stages_.data(), work, waits);
}

bool Runner::hold_pages(GroupId group, int pages) {
  bool holds = true;
  for (const Stage& stage : stages_) {
    if (holds) use(stage, [&] { holds = stage.segment->hold_pages(group, pages); });
  }
  return holds;
}

void Runner::copy_page(GroupId group, int from, int to) {
  for (const Stage& stage : stages_) {
    use(
        stage, [&stage, group, from, to] { stage.segment->copy_page(group, from, to); }, false);
  }
}

std::vector<uint64_t> Runner::page_bytes() {
  std::vector<uint64_t> sums(program_.groups.size());
  for (Stage& stage : stages_) {
    stage.page_bytes = stage.backend->measure(program_, stage.cut, capacity_).page;
    for (size_t group = 0; group < sums.size(); ++group) sums[group] += stage.page_bytes[group];
  }
  return sums;
}

void Runner::export_page(GroupId group, int page, std::span<std::byte> bytes) {
  for (const Stage& stage : stages_) {
    const size_t size = stage.page_bytes[group];
    if (size > 0) use(stage, [&] { stage.segment->export_page(group, page, bytes.first(size)); });
    bytes = bytes.subspan(size);
  }
}

void Runner::import_page(GroupId group, int page, std::span<const std::byte> bytes) {
  for (const Stage& stage : stages_) {
    const size_t size = stage.page_bytes[group];
    if (size > 0) use(stage, [&] { stage.segment->import_page(group, page, bytes.first(size)); });
    bytes = bytes.subspan(size);
  }
}

}  // namespace suri
