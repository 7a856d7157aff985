// A segment's memory: what it plans, takes and hands over.

#include "backends/cpu/segment.h"

#include <algorithm>
#include <cstring>

namespace suri::cpu {

CpuSegment::CpuSegment(const Context& context, const Program& program, const Cut& cut,
                       const Capacity& capacity)
    : context_(context),
      kernels_(context.kernels),
      program_(program),
      cut_(cut),
      capacity_(capacity),
      weights_(context, program, cut, capacity.resident_share),
      layout_(ValueLayout::of(program, cut,
                              [&](const Value& value) {
                                return sizeof(float) * Rows::stride_for(value.width) *
                                       capacity.max_rows(value.rows);
                              })),
      multiplier_(context),
      attender_(context, capacity),
      chooser_(context, capacity),
      recurrence_(context, capacity),
      mixer_(context, multiplier_),
      adapter_mixer_(context, weights_) {
  for (const Instruction& instruction : cut.instructions(program)) {
    const auto state = operands(instruction.operation).state;
    if (state && !program.is_recurrent(group_of(*state)) &&
        program.states[*state].block_size == 0) {
      pages_[*state] =
          &caches_.try_emplace(*state, kernels_, program.states[*state]).first->second.pages();
    }
    has_kept_batch_ |= takes_kept_batch(program, instruction.operation);
    std::visit([&](const auto& op) { expect(op); }, instruction.operation);
  }
}

MemoryNeed CpuSegment::need() {
  Carver plan;
  carve(plan);
  MemoryNeed need{.weights = weights_.resident_bytes(),
                  .workspace = plan.used(),
                  .page = std::vector<uint64_t>(program_.groups.size()),
                  .streamed = weights_.streamed_bytes(),
                  .shareable = plan.used()};
  for (const auto& [id, pages] : pages_) need.page[group_of(id)] += pages->page_bytes();
  return need;
}

void CpuSegment::load(WorkspacePool<Mapping>& workspaces, const Progress& progress) {
  weights_.load(progress);
  const uint64_t bytes = need().workspace;
  workspace_ = workspaces.take(program_, capacity_, {bytes}, [&] {
    return std::make_shared<Mapping>(Mapping::of_reserved_zeros(bytes));
  });
  Carver carver(workspace_->data());
  carve(carver);
  // The values come first, and are committed as steps grow.
  workspace_->commit(layout_.bytes, bytes - layout_.bytes);
  for (const auto& [id, pages] : pages_) {
    pages->reserve(capacity_.pages_in(group_of(id)));
    committed_pages_[group_of(id)] = 0;
  }
}

void CpuSegment::write(ValueId value, std::span<const float> rows) {
  const size_t width = width_of(value);
  commit_rows(program_.values[value].rows, static_cast<int>(rows.size() / width));
  for (size_t row = 0; row * width < rows.size(); ++row) {
    std::copy_n(&rows[row * width], width, rows_of(value)[static_cast<int64_t>(row)]);
  }
}

void CpuSegment::read(ValueId value, int first_row, std::span<float> rows) {
  const size_t width = width_of(value);
  for (size_t at = 0; at < rows.size(); at += width) {
    std::copy_n(rows_of(value)[first_row++], width, &rows[at]);
  }
}

void CpuSegment::copy_page(GroupId group, int from, int to) {
  commit_pages(group, std::max(from, to));
  for_states(group, [&](const Pages& pages, size_t) {
    std::memcpy(pages.page(to), pages.page(from), pages.page_bytes());
  });
}

void CpuSegment::export_page(GroupId group, int page, std::span<std::byte> bytes) {
  commit_pages(group, page);
  for_states(group, [&](const Pages& pages, size_t offset) {
    std::memcpy(&bytes[offset], pages.page(page), pages.page_bytes());
  });
}

void CpuSegment::import_page(GroupId group, int page, std::span<const std::byte> bytes) {
  commit_pages(group, page);
  for_states(group, [&](const Pages& pages, size_t offset) {
    std::memcpy(pages.page(page), &bytes[offset], pages.page_bytes());
  });
}

void CpuSegment::run(const Batch& batch, std::span<double> seconds) {
  run_each(cut_, batch, seconds);
}

bool CpuSegment::run_one(const Batch& batch, size_t instruction) {
  pass_over(batch, instruction);
  std::visit([&](const auto& op) { execute(op); }, program_.instructions[instruction].operation);
  return true;
}

void CpuSegment::pass_over(const Batch& batch, size_t instruction) {
  if (instruction != cut_.begin) return;
  commit_for(batch);
  batch_ = &batch;
  if (has_kept_batch_) kept_batch_.assign_kept(batch);
  for (const auto& [id, turns] : turns_) fill_turns(program_.rotations[id], turns);
}

HostSegment::FloatRows CpuSegment::floats_of(ValueId value) const {
  return {rows_of(value).data, rows_of(value).stride};
}

void CpuSegment::read_panel(WeightId weight, int matrix, int first_row, int first_column,
                            WeightPanel& panel) const {
  const Matrix& own = weights_[weight];
  own.kernels.read_panel(own.packed_strip(matrix, first_row / own.strip_rows), own.source->columns,
                         first_row % own.strip_rows, first_column, panel);
}

template <class Visit>
void CpuSegment::for_states(GroupId group, const Visit& visit) const {
  size_t offset = 0;
  for (const auto& [id, pages] : pages_) {
    if (group_of(id) != group) continue;
    visit(*pages, offset);
    offset += pages->page_bytes();
  }
}

void CpuSegment::commit_pages(GroupId group, int last) {
  const auto committed = committed_pages_.find(group);
  if (committed == committed_pages_.end()) return;
  int& count = committed->second;
  const int wanted = std::min(last, capacity_.pages_in(group) - 1) + 1;
  if (wanted <= count) return;
  for_states(group, [&](const Pages& pages, size_t) { pages.commit(count, wanted - count); });
  count = wanted;
}

void CpuSegment::commit_rows(RowSet set, int rows) {
  int& count = committed_rows_[set];
  if (rows <= count) return;
  const int wanted = std::min(std::max(rows, 2 * count), capacity_.max_rows(set));
  const auto commit = [&](ValueId id) {
    if (program_.values[id].rows != set) return;
    workspace_->commit(layout_.offsets[id],
                       sizeof(float) * Rows::stride_for(width_of(id)) * wanted);
  };
  std::ranges::for_each(cut_.inputs, commit);
  for (const Instruction& instruction : cut_.instructions(program_)) {
    std::ranges::for_each(operands(instruction.operation).outputs, commit);
  }
  count = wanted;
}

void CpuSegment::commit_for(const Batch& batch) {
  for (const RowSet set : {RowSet::tokens, RowSet::kept, RowSet::scored}) {
    commit_rows(set, batch.rows(set));
  }
  for (const auto& [group, count] : committed_pages_) {
    int last = kNoPage;
    for (const SequenceRows& sequence : batch.sequences) {
      for (const int page : sequence.pages[group]) last = std::max(last, page);
    }
    commit_pages(group, last);
  }
}

ExpertMixer::Operands CpuSegment::operands_of(const Experts& op) const {
  return {op.gate ? &weights_[*op.gate] : nullptr,
          weights_[op.up],
          weights_[op.down],
          width_of(op.experts),
          rows_of(op.in),
          rows_of(op.experts),
          rows_of(op.shares),
          rows_of(op.residual),
          rows_of(op.out)};
}

void CpuSegment::expect_products(const Operation& operation, ValueId in) {
  std::vector<const Matrix*> matrices;
  for (const WeightId id : operands(operation).matrices) matrices.push_back(&weights_[id]);
  multiplier_.expect(matrices, static_cast<int>(matrices.size()),
                     std::min(capacity_of(in), Multiplier::kMaxTokens));
}

void CpuSegment::expect_row(int width) { scratch_width_ = std::max(scratch_width_, width); }

void CpuSegment::expect(const Embed& op) {
  expect_row(width_of(op.out));
  const Weight& table = program_.weights[op.tokens];
  if (op.ngrams && table.file) table.file->expect_scattered_reads({table.data, table.bytes()});
}

void CpuSegment::expect(const Norm& /*op*/) {}
void CpuSegment::expect(const Linear& op) { expect_products(op, op.in); }
void CpuSegment::expect(const GatedLinear& op) { expect_products(op, op.in); }

void CpuSegment::expect(const HeadLinear& op) {
  const Matrix& matrix = weights_[op.weight];
  const int heads = matrix.source->count;
  const int rows = std::min(capacity_of(op.in), Multiplier::kMaxTokens);
  multiplier_.expect(std::array{&matrix}, heads, int64_t{heads} * rows);
  padded_heads_width_ = std::max(padded_heads_width_, heads * padded_width(matrix.source->rows));
  head_products_.reserve(heads);
}

void CpuSegment::expect(const Gate& /*op*/) {}
void CpuSegment::expect(const Join& /*op*/) {}
void CpuSegment::expect(const ReadStreams& /*op*/) {}
void CpuSegment::expect(const WriteStreams& /*op*/) {}

void CpuSegment::expect(const RopeStore& op) {
  const State& state = program_.states[op.state];
  expect_row(padded_width(state.key_size) + padded_width(state.value_size));
  if (op.rotation) turns_.try_emplace(*op.rotation);
}

void CpuSegment::expect(const Rotate& op) {
  expect_row(op.head_size);
  turns_.try_emplace(op.rotation);
}

template <class Recurrent>
void CpuSegment::expect_recurrent(const Recurrent& op) {
  const uint64_t bytes = recurrence_.expect(op, program_.states[op.state]);
  pages_[op.state] = &snapshots_.try_emplace(op.state, bytes).first->second;
}

void CpuSegment::expect(const Convolution& op) { expect_recurrent(op); }
void CpuSegment::expect(const Scan& op) { expect_recurrent(op); }

void CpuSegment::expect(const ChooseBlocks& op) {
  const uint64_t bytes = chooser_.expect(program_.states[op.state]);
  pages_[op.state] = &block_keys_.try_emplace(op.state, bytes).first->second;
}

void CpuSegment::expect(const Attention& op) {
  attender_.expect(op, caches_.at(op.state),
                   width_of(op.out) / program_.states[op.state].value_size);
}

void CpuSegment::expect(const Route& op) { expect_row(3 * width_of(op.scores)); }
void CpuSegment::expect(const Experts& op) { mixer_.expect(operands_of(op), capacity_of(op.in)); }
void CpuSegment::expect(const Gather& /*op*/) {}
void CpuSegment::expect(const Overlay& /*op*/) {}
void CpuSegment::expect(const Clamp& /*op*/) {}
void CpuSegment::expect(const Adapt& op) { adapter_mixer_.expect(op, capacity_of(op.in)); }

void CpuSegment::carve(Carver& carver) {
  values_ = carver.take<std::byte>(layout_.bytes);
  scratch_ = carver.take_rows(context_.threads.size(), scratch_width_);
  half_scratch_ = carver.take<Half>(context_.threads.size() * scratch_.stride);
  for (auto& [id, turns] : turns_) {
    const auto pairs = static_cast<int>(program_.rotations[id].frequencies.size());
    turns = carver.take_rows(capacity_.rows, 4 * pairs);
  }
  multiplier_.carve(carver);
  attender_.carve(carver);
  chooser_.carve(carver);
  recurrence_.carve(carver);
  padded_heads_ =
      carver.take_rows(padded_heads_width_ > 0 ? Multiplier::kMaxTokens : 0, padded_heads_width_);
  mixer_.carve(carver);
  adapter_mixer_.carve(carver);
}

}  // namespace suri::cpu
