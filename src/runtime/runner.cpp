#include "runtime/runner.h"

#include <algorithm>
#include "base/stopwatch.h"

namespace suri {
namespace {

bool multiplies(const Program& program, const Cut& cut) {
  const auto instructions = cut.instructions(program);
  return std::any_of(instructions.begin(), instructions.end(), [](const Instruction& instruction) {
    return !operands(instruction.operation).matrices.empty();
  });
}

/// `seconds` is empty, or has an entry for each of the program's instructions.
std::span<double> part_for(const Cut& cut, std::span<double> seconds) {
  return seconds.empty() ? seconds : seconds.subspan(cut.begin, cut.end - cut.begin);
}

}  // namespace

Runner::Runner(const Program& program, const Placement& placement, const Capacity& capacity,
               const Progress& progress, Profiler* profiler)
    : program_(program), capacity_(capacity), profiler_(profiler), maker_(program.values.size()) {
  for (const Weight& weight : program.weights) {
    if (weight.file) files_.insert(weight.file.get());
  }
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
  in_transit_.resize(largest_input);
  if (profiler != nullptr) seconds_.resize(program.instructions.size());
  check_files();
}

void Runner::check_files() {
  for (const Mapping* file : files_) file->check_unchanged();
  has_checked_files_ = true;
}

bool Runner::feed(const Stage& stage, ValueId id, const Batch& batch) const {
  const auto fed = std::ranges::find(program_.fed, id);
  if (fed == program_.fed.end()) return false;
  stage.segment->write(id, batch.fed[fed - program_.fed.begin()]);
  return true;
}

void Runner::write_inputs(const Stage& stage, const Batch& batch) {
  for (const ValueId id : stage.cut.inputs) {
    if (feed(stage, id, batch)) continue;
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
  if (batch.rows(RowSet::tokens) > capacity_.rows) return run_in_pieces(batch);
  pieces_.clear();
  for (const Stage& stage : stages_) {
    write_inputs(stage, batch);
    stage.segment->run(batch, part_for(stage.cut, seconds_));
  }
  if (profiler_ != nullptr) profiler_->add(program_, batch, seconds_);
}

std::span<float> Runner::held_rows(ValueId id, const Piece& piece) {
  const Value& value = program_.values[id];
  const size_t width = value.width;
  return std::span(held_[id]).subspan(width * piece.first(value.rows),
                                      width * piece.batch.rows(value.rows));
}

void Runner::run_in_pieces(const Batch& batch) {
  pieces_ = divide_step(program_, batch, capacity_.rows);
  held_.resize(program_.values.size());
  for (const Stage& stage : stages_) {
    for (const ValueId id : stage.cut.outputs) {
      const Value& value = program_.values[id];
      held_[id].resize(static_cast<size_t>(value.width) * batch.rows(value.rows));
    }
  }
  std::vector seconds(pieces_.size(), seconds_);  // all empty without a profiler
  // What each device is working on. Its next run writes over the results.
  std::map<const Backend*, std::pair<const Stage*, const Piece*>> started;
  const auto collect = [&](const Backend* device) {
    const auto work = started.extract(device);
    if (!work) return;
    const auto [stage, piece] = work.mapped();
    for (const ValueId id : stage->cut.outputs) stage->segment->read(id, 0, held_rows(id, *piece));
  };
  // In each turn, a stage starts the piece that the one before it has just given up.
  for (size_t turn = 0; turn < pieces_.size() + stages_.size(); ++turn) {
    for (size_t i = 0; i < stages_.size(); ++i) {
      const Stage& stage = stages_[i];
      collect(stage.backend);
      if (turn < i || turn - i >= pieces_.size()) continue;
      const Piece& piece = pieces_[turn - i];
      for (const ValueId id : stage.cut.inputs) {
        if (!feed(stage, id, piece.batch)) stage.segment->write(id, held_rows(id, piece));
      }
      stage.segment->run(piece.batch, part_for(stage.cut, seconds[turn - i]));
      started[stage.backend] = {&stage, &piece};
    }
  }
  for (size_t i = 0; profiler_ != nullptr && i < pieces_.size(); ++i) {
    profiler_->add(program_, pieces_[i].batch, seconds[i]);
  }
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
    stage.segment->run(batch, part_for(stage.cut, seconds_));
    done = stage.cut.end;
  }
  if (done < program_.instructions.size()) return false;
  wait();
  if (profiler_ != nullptr) profiler_->add(program_, batch, seconds_);
  return true;
}

void Runner::wait() {
  for (const auto& [device, last] : last_stages_) {
    stages_[last].segment->read(stages_[last].cut.outputs.front(), 0, {});
  }
  check_files();
}

void Runner::read(ValueId value, int first_row, std::span<float> rows) {
  if (pieces_.empty()) {
    maker_[value]->read(value, first_row, rows);
  } else {
    const size_t first = static_cast<size_t>(first_row) * program_.values[value].width;
    std::ranges::copy(std::span(held_[value]).subspan(first, rows.size()), rows.begin());
  }
  if (!has_checked_files_) check_files();
}

std::span<const TokenLogit> Runner::best_logits(int row) {
  if (!pieces_.empty()) return {};
  const std::span<const TokenLogit> best = maker_[program_.logits.value()]->best_logits(row);
  if (!has_checked_files_) check_files();
  return best;
}

bool Runner::hold_pages(GroupId group, int pages) {
  return std::ranges::all_of(
      stages_, [&](const Stage& stage) { return stage.segment->hold_pages(group, pages); });
}

void Runner::copy_page(GroupId group, int from, int to) {
  for (const Stage& stage : stages_) stage.segment->copy_page(group, from, to);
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
    if (size > 0) stage.segment->export_page(group, page, bytes.first(size));
    bytes = bytes.subspan(size);
  }
}

void Runner::import_page(GroupId group, int page, std::span<const std::byte> bytes) {
  for (const Stage& stage : stages_) {
    const size_t size = stage.page_bytes[group];
    if (size > 0) stage.segment->import_page(group, page, bytes.first(size));
    bytes = bytes.subspan(size);
  }
}

}  // namespace suri
