#include "backends/cpu/cpu.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "backends/cpu/adapters.h"
#include "backends/cpu/attender.h"
#include "backends/cpu/block_chooser.h"
#include "backends/cpu/experts.h"
#include "backends/cpu/multiplier.h"
#include "backends/cpu/recurrence.h"
#include "backends/cpu/runs.h"
#include "base/elementary.h"
#include "base/format.h"
#include "base/os/machine.h"
#include "base/stopwatch.h"
#include "program/ferry.h"
#include "program/workspace_pool.h"

namespace suri::cpu {
namespace {

/// Construction only plans; `load` takes the memory.
class CpuSegment final : public HostSegment {
 public:
  CpuSegment(const Context& context, const Program& program, const Cut& cut,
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

  MemoryNeed need() {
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

  void load(WorkspacePool<Mapping>& workspaces, const Progress& progress) {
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

  void write(ValueId value, std::span<const float> rows) override {
    const size_t width = width_of(value);
    commit_rows(program_.values[value].rows, static_cast<int>(rows.size() / width));
    for (size_t row = 0; row * width < rows.size(); ++row) {
      std::copy_n(&rows[row * width], width, rows_of(value)[static_cast<int64_t>(row)]);
    }
  }

  void read(ValueId value, int first_row, std::span<float> rows) override {
    const size_t width = width_of(value);
    for (size_t at = 0; at < rows.size(); at += width) {
      std::copy_n(rows_of(value)[first_row++], width, &rows[at]);
    }
  }

  void copy_page(GroupId group, int from, int to) override {
    commit_pages(group, std::max(from, to));
    for_states(group, [&](const Pages& pages, size_t) {
      std::memcpy(pages.page(to), pages.page(from), pages.page_bytes());
    });
  }

  void export_page(GroupId group, int page, std::span<std::byte> bytes) override {
    commit_pages(group, page);
    for_states(group, [&](const Pages& pages, size_t offset) {
      std::memcpy(&bytes[offset], pages.page(page), pages.page_bytes());
    });
  }

  void import_page(GroupId group, int page, std::span<const std::byte> bytes) override {
    commit_pages(group, page);
    for_states(group, [&](const Pages& pages, size_t offset) {
      std::memcpy(pages.page(page), &bytes[offset], pages.page_bytes());
    });
  }

  void run(const Batch& batch, std::span<double> seconds) override {
    Stopwatch watch;
    for (size_t i = cut_.begin; i < cut_.end; ++i) {
      run_one(batch, i);
      if (!seconds.empty()) seconds[i - cut_.begin] = watch.lap();
    }
  }

  bool run_one(const Batch& batch, size_t instruction) override {
    pass_over(batch, instruction);
    std::visit([&](const auto& op) { execute(op); }, program_.instructions[instruction].operation);
    return true;
  }

  void pass_over(const Batch& batch, size_t instruction) override {
    if (instruction != cut_.begin) return;
    commit_for(batch);
    batch_ = &batch;
    if (has_kept_batch_) kept_batch_.assign_kept(batch);
    for (const auto& [id, turns] : turns_) fill_turns(program_.rotations[id], turns);
  }

  FloatRows floats_of(ValueId value) const override {
    return {rows_of(value).data, rows_of(value).stride};
  }

  void read_panel(WeightId weight, int matrix, int first_row, int first_column,
                  WeightPanel& panel) const override {
    const Matrix& own = weights_[weight];
    own.kernels.read_panel(own.packed_strip(matrix, first_row / own.strip_rows),
                           own.source->columns, first_row % own.strip_rows, first_column, panel);
  }

 private:
  GroupId group_of(StateId state) const { return program_.states[state].group; }
  int width_of(ValueId value) const { return program_.values[value].width; }
  int count_of(ValueId value) const { return batch_->rows(program_.values[value].rows); }
  int capacity_of(ValueId value) const { return capacity_.max_rows(program_.values[value].rows); }
  Rows rows_of(std::optional<ValueId> value) const {
    if (!value || values_ == nullptr) return {};
    return {reinterpret_cast<float*>(values_ + layout_.offsets[*value]),
            Rows::stride_for(width_of(*value))};
  }
  static const float* optional_data(const std::vector<float>& values) {
    return values.empty() ? nullptr : values.data();
  }

  /// Calls `visit(pages, offset)`, with the place of each state's part in an exported page.
  template <class Visit>
  void for_states(GroupId group, const Visit& visit) const {
    size_t offset = 0;
    for (const auto& [id, pages] : pages_) {
      if (group_of(id) != group) continue;
      visit(*pages, offset);
      offset += pages->page_bytes();
    }
  }

  // Committing: Windows counts all memory that may be touched, so a segment asks only for as many
  // pages and rows as it has come to use. Pools give out their lowest pages first.

  void commit_pages(GroupId group, int last) {
    const auto committed = committed_pages_.find(group);
    if (committed == committed_pages_.end()) return;
    int& count = committed->second;
    const int wanted = std::min(last, capacity_.pages_in(group) - 1) + 1;
    if (wanted <= count) return;
    for_states(group, [&](const Pages& pages, size_t) { pages.commit(count, wanted - count); });
    count = wanted;
  }

  void commit_rows(RowSet set, int rows) {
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

  void commit_for(const Batch& batch) {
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

  ExpertMixer::Operands operands_of(const Experts& op) const {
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

  // Planning: each operation says what scratch memory it will want.

  void expect_products(const Operation& operation, ValueId in) {
    std::vector<const Matrix*> matrices;
    for (const WeightId id : operands(operation).matrices) matrices.push_back(&weights_[id]);
    multiplier_.expect(matrices, static_cast<int>(matrices.size()),
                       std::min(capacity_of(in), Multiplier::kMaxTokens));
  }
  void expect_row(int width) { scratch_width_ = std::max(scratch_width_, width); }

  void expect(const Embed& op) {
    expect_row(width_of(op.out));
    const Weight& table = program_.weights[op.tokens];
    if (op.ngrams && table.file) table.file->expect_scattered_reads({table.data, table.bytes()});
  }
  void expect(const Norm& /*op*/) {}
  void expect(const Linear& op) { expect_products(op, op.in); }
  void expect(const GatedLinear& op) { expect_products(op, op.in); }
  void expect(const HeadLinear& op) {
    const Matrix& matrix = weights_[op.weight];
    const int heads = matrix.source->count;
    const int rows = std::min(capacity_of(op.in), Multiplier::kMaxTokens);
    multiplier_.expect(std::array{&matrix}, heads, int64_t{heads} * rows);
    padded_heads_width_ = std::max(padded_heads_width_, heads * padded_width(matrix.source->rows));
    head_products_.reserve(heads);
  }
  void expect(const Gate& /*op*/) {}
  void expect(const Join& /*op*/) {}
  void expect(const ReadStreams& /*op*/) {}
  void expect(const WriteStreams& /*op*/) {}
  void expect(const RopeStore& op) {
    const State& state = program_.states[op.state];
    expect_row(padded_width(state.key_size) + padded_width(state.value_size));
    if (op.rotation) turns_.try_emplace(*op.rotation);
  }
  void expect(const Rotate& op) {
    expect_row(op.head_size);
    turns_.try_emplace(op.rotation);
  }
  template <class Recurrent>
  void expect_recurrent(const Recurrent& op) {
    const uint64_t bytes = recurrence_.expect(op, program_.states[op.state]);
    pages_[op.state] = &snapshots_.try_emplace(op.state, bytes).first->second;
  }
  void expect(const Convolution& op) { expect_recurrent(op); }
  void expect(const Scan& op) { expect_recurrent(op); }
  void expect(const ChooseBlocks& op) {
    const uint64_t bytes = chooser_.expect(program_.states[op.state]);
    pages_[op.state] = &block_keys_.try_emplace(op.state, bytes).first->second;
  }
  void expect(const Attention& op) {
    attender_.expect(op, caches_.at(op.state),
                     width_of(op.out) / program_.states[op.state].value_size);
  }
  void expect(const Route& op) { expect_row(3 * width_of(op.scores)); }
  void expect(const Experts& op) { mixer_.expect(operands_of(op), capacity_of(op.in)); }
  void expect(const Gather& /*op*/) {}
  void expect(const Overlay& /*op*/) {}
  void expect(const Clamp& /*op*/) {}
  void expect(const Adapt& op) { adapter_mixer_.expect(op, capacity_of(op.in)); }

  void carve(Carver& carver) {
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

  // Running.

  /// Calls `visit(row, thread)`, which costs about as much as a simple pass over `values` floats.
  template <class Visit>
  void for_rows(int count, int64_t values, const Visit& visit) const {
    context_.threads.for_ranges(count, grain_for(values),
                                [&](int64_t begin, int64_t end, int thread) {
                                  for (auto row = static_cast<int>(begin); row < end; ++row)
                                    visit(row, thread);
                                });
  }

  /// Calls `visit(first_row, rows)` on chunks of near-equal size that suit the multiplier.
  template <class Visit>
  static void for_chunks(int count, const Visit& visit) {
    if (count == 0) return;
    constexpr int kWholeTiles = 4;
    const int size =
        round_up(ceil_div(count, ceil_div(count, Multiplier::kMaxTokens)), kWholeTiles);
    for (int first = 0; first < count; first += size) visit(first, std::min(size, count - first));
  }

  /// Every layer with this rotation turns a row by the same angles.
  void fill_turns(const Rotation& rotation, Rows turns) const {
    const size_t pairs = rotation.frequencies.size();
    const bool adjacent = rotation.pairing == Rotation::Pairing::adjacent;
    constexpr int64_t kValuesPerAngle = 16;  // that a simple pass covers in the same time
    for_rows(batch_->rows(RowSet::tokens), pairs * kValuesPerAngle, [&](int row, int thread) {
      float* pair_sines = scratch_[thread];
      float* pair_cosines = pair_sines + pairs;
      for (size_t i = 0; i < pairs; ++i) pair_sines[i] = batch_->angle(rotation, row, i);
      elementary::sines_and_cosines({pair_sines, pairs}, pair_sines, pair_cosines);
      float* cosines = turns[row];
      float* sines = cosines + 2 * pairs;
      for (size_t i = 0; i < pairs; ++i) {
        const size_t first = adjacent ? 2 * i : i;
        const size_t second = adjacent ? 2 * i + 1 : i + pairs;
        cosines[first] = cosines[second] = rotation.scale * pair_cosines[i];
        sines[second] = rotation.scale * pair_sines[i];
        sines[first] = -sines[second];
      }
    });
  }

  void embed_ngrams(const Embed& op, const Ngrams& ngrams) {
    const Weight& table = program_.weights[op.tokens];
    const auto heads = static_cast<int>(ngrams.heads.size());
    // Each look-up may wait for the disk, so even those of one row are shared out.
    context_.threads.for_ranges(
        int64_t{count_of(op.out)} * heads, 1, [&](int64_t begin, int64_t end, int) {
          for (auto item = static_cast<int>(begin); item < end; ++item) {
            const int index = batch_->ngram_row(ngrams, ngrams.heads[item % heads], item / heads);
            const std::span out(
                rows_of(op.out)[item / heads] + ptrdiff_t{item % heads} * table.columns,
                table.columns);
            dequantize(table.type, table.row(0, index), out);
            for (float& x : out) x *= op.scale * table.scale(0);
          }
        });
  }

  void execute(const Embed& op) {
    if (op.ngrams) return embed_ngrams(op, *op.ngrams);
    const int width = width_of(op.out);
    for_rows(count_of(op.out), width, [&](int row, int thread) {
      float* out = rows_of(op.out)[row];
      const auto add = [&](WeightId table, int index, float scale) {
        weights_[table].read_row(index, scratch_[thread]);
        kernels_.add_scaled(out, scale, scratch_[thread], width);
      };
      std::fill_n(out, width, 0.0F);
      add(op.tokens, batch_->tokens[row], op.scale);
      if (op.positions) add(*op.positions, batch_->positions[row], 1);
      if (op.types) add(*op.types, batch_->token_types[row], 1);
    });
  }

  void execute(const Norm& op) {
    const int size = width_of(op.out) / op.groups;
    for_rows(count_of(op.out) * op.groups, size, [&](int item, int) {
      const int row = item / op.groups;
      const int first = item % op.groups * size;
      kernels_.normalize({op.normalizer, first, size, op.scale}, rows_of(op.in)[row] + first,
                         op.residual ? rows_of(op.residual)[row] + first : nullptr,
                         rows_of(op.out)[row] + first);
    });
  }

  void execute(const Linear& op) {
    const Rows in = rows_of(op.in);
    for_chunks(count_of(op.in), [&](int first, int rows) {
      std::array<Product, Linear::kMaxParts> products;
      for (size_t i = 0; i < op.parts.size(); ++i) {
        const Linear::Part& part = op.parts[i];
        const Rows out = rows_of(part.out);
        products.at(i) = {.weight = &weights_[part.affine.weight],
                          .in = {in[first], in.stride},
                          .tokens = rows,
                          .epilogue = {.bias = optional_data(part.affine.bias),
                                       .inner_scale = op.inner_scale,
                                       .activation = op.activation,
                                       .scale = op.scale,
                                       .residual = rows_of(op.residual)[first],
                                       .out = out[first],
                                       .stride = out.stride}};
      }
      multiplier_.run(std::span(products).first(op.parts.size()));
    });
  }

  void execute(const GatedLinear& op) {
    const Rows in = rows_of(op.in);
    const Rows out = rows_of(op.out);
    for_chunks(count_of(op.in), [&](int first, int rows) {
      const Product product{.weight = &weights_[op.up.weight],
                            .gate = &weights_[op.gate.weight],
                            .in = {in[first], in.stride},
                            .tokens = rows,
                            .epilogue = {.bias = optional_data(op.up.bias),
                                         .gate_bias = optional_data(op.gate.bias),
                                         .activation = op.activation,
                                         .out = out[first],
                                         .stride = out.stride}};
      multiplier_.run({&product, 1});
    });
  }

  void execute(const HeadLinear& op) {
    const Weight& weight = program_.weights[op.weight];
    const Rows in = rows_of(op.in);
    const ptrdiff_t padded = padded_width(weight.rows);
    for_chunks(count_of(op.in), [&](int first, int rows) {
      head_products_.clear();
      for (int head = 0; head < weight.count; ++head) {
        head_products_.push_back({.weight = &weights_[op.weight],
                                  .stacked = head,
                                  .in = {in[first] + ptrdiff_t{head} * weight.columns, in.stride},
                                  .tokens = rows,
                                  .epilogue = {.out = padded_heads_[0] + head * padded,
                                               .stride = padded_heads_.stride}});
      }
      multiplier_.run(head_products_);
      for_rows(rows, width_of(op.out), [&](int row, int) {
        float* out = rows_of(op.out)[first + row];
        for (int head = 0; head < weight.count; ++head) {
          out = std::copy_n(padded_heads_[row] + head * padded, weight.rows, out);
        }
      });
    });
  }

  void execute(const Gate& op) {
    for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
      kernels_.gate(op.activation, rows_of(op.gates)[row] + op.first, width_of(op.gates) == 1,
                    rows_of(op.in)[row], rows_of(op.residual)[row], rows_of(op.out)[row],
                    width_of(op.out));
    });
  }

  void execute(const Join& op) {
    for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
      float* out = rows_of(op.out)[row];
      for (int head = 0; head < op.heads; ++head) {
        for (const ValueId part : {op.left, op.right}) {
          const ptrdiff_t size = width_of(part) / op.heads;
          out = std::copy_n(rows_of(part)[row] + head * size, size, out);
        }
      }
    });
  }

  void execute(const ReadStreams& op) {
    const int width = width_of(op.out);
    for_rows(count_of(op.out), width_of(op.streams), [&](int row, int) {
      float* out = rows_of(op.out)[row];
      for (int at = 0; at < width_of(op.streams); at += width) {
        kernels_.gate(Activation::sigmoid, rows_of(op.gates)[row] + at, false,
                      rows_of(op.streams)[row] + at, at > 0 ? out : nullptr, out, width);
      }
    });
  }

  void execute(const WriteStreams& op) {
    const int width = width_of(op.in);
    for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
      for (int at = 0; at < width_of(op.out); at += width) {
        float gate = rows_of(op.gates)[row][at / width];
        if (op.takes_roots) gate = std::copysign(std::sqrt(std::abs(gate)), gate);
        kernels_.gate(Activation::sigmoid, &gate, true, rows_of(op.in)[row],
                      op.residual ? rows_of(op.residual)[row] + at : nullptr,
                      rows_of(op.out)[row] + at, width);
      }
    });
  }

  /// Normalises and rotates one head of a query or a key. `row` is among all the batch's.
  void place_head(const std::optional<Normalizer>& norm, std::optional<RotationId> id, int row,
                  const float* in, int size, float* out) const {
    if (norm) {
      kernels_.normalize({*norm}, in, nullptr, out);
    } else {
      std::copy_n(in, size, out);
    }
    if (!id) return;
    const Rotation& rotation = program_.rotations[*id];
    kernels_.rotate(rotation.pairing, turns_.at(*id)[row],
                    static_cast<int>(rotation.frequencies.size()), out);
  }

  void execute(const RopeStore& op) {
    const KvCache& cache = caches_.at(op.state);
    const int size = cache.state().key_size;
    const int rows = count_of(op.out);
    const int heads = cache.state().heads;
    const int group_width = width_of(op.out) / heads;  // of the queries that read one KV head
    // Storing a key writes to a cache line for every channel or two, and few of those are at hand.
    const int64_t values = group_width + int64_t{size} * kCacheLineFloats;
    // Neighbouring rows of a head share those lines, so they go to the same thread.
    for_rows(heads * rows, values, [&](int item, int thread) {
      const int head = item / rows;
      const int row = item % rows;
      const float growth = query_growth(op, batch_->positions[row]);
      for (int at = head * group_width; at < (head + 1) * group_width; at += size) {
        float* query = rows_of(op.out)[row] + at;
        place_head(op.query_norm, op.rotation, row, rows_of(op.queries)[row] + at, size, query);
        for (int i = 0; growth != 1 && i < size; ++i) query[i] *= growth;
      }
      const int position = batch_->positions[row];
      const SequenceRows& sequence = batch_->sequences[batch_->sequence_of[row]];
      const int page = sequence.pages[cache.state().group][position / kPageTokens];
      const int key_at = head * size;
      const int value_at = head * cache.state().value_size;
      float* key = scratch_[thread];
      place_head(op.key_norm, op.rotation, row, rows_of(op.keys)[row] + key_at, size, key);
      const float* value = rows_of(op.values)[row] + value_at;
      if (op.value_norm) {
        kernels_.normalize({*op.value_norm}, value, nullptr, key + padded_width(size));
        value = key + padded_width(size);
      }
      cache.store(page, position % kPageTokens, head, key, value,
                  half_scratch_ + thread * scratch_.stride);
    });
  }

  bool is_kept(ValueId value) const { return program_.values[value].rows == RowSet::kept; }

  void execute(const Rotate& op) {
    for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
      for (int at = 0; at < width_of(op.out); at += op.head_size) {
        place_head(op.norm, op.rotation, is_kept(op.out) ? batch_->kept[row] : row,
                   rows_of(op.queries)[row] + at, op.head_size, rows_of(op.out)[row] + at);
      }
    });
  }

  void execute(const ChooseBlocks& op) {
    const State& state = program_.states[op.state];
    chooser_.run({state, block_keys_.at(op.state), *batch_, width_of(op.queries) / state.key_size,
                  width_of(op.out), rows_of(op.queries), rows_of(op.keys), rows_of(op.out)});
  }

  void execute(const Attention& op) {
    if (count_of(op.out) == 0) return;
    const KvCache& cache = caches_.at(op.state);
    attender_.run(op, cache, is_kept(op.out) ? kept_batch_ : *batch_,
                  width_of(op.out) / cache.state().value_size, rows_of(op.queries),
                  rows_of(op.blocks), op.blocks ? width_of(*op.blocks) : 0, rows_of(op.out));
  }

  void execute(const Convolution& op) {
    recurrence_.run(op, program_.states[op.state], snapshots_.at(op.state), *batch_, rows_of(op.in),
                    rows_of(op.out));
  }

  void execute(const Scan& op) {
    recurrence_.run(op, program_.states[op.state], snapshots_.at(op.state), *batch_,
                    {rows_of(op.in), rows_of(op.steps), rows_of(op.strengths), rows_of(op.out)});
  }

  void execute(const Route& op) {
    const int64_t comparisons = int64_t{width_of(op.scores)} * width_of(op.experts);
    for_rows(count_of(op.scores), comparisons, [&](int row, int thread) {
      route_row(kernels_, op, rows_of(op.scores)[row], width_of(op.scores), width_of(op.experts),
                scratch_[thread], rows_of(op.experts)[row], rows_of(op.shares)[row]);
    });
  }

  void execute(const Experts& op) { mixer_.run(op, operands_of(op), count_of(op.in)); }

  void execute(const Gather& op) {
    const std::vector<int>& selection = batch_->selection(program_.values[op.out].rows);
    for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
      std::copy_n(rows_of(op.in)[selection[row]], width_of(op.out), rows_of(op.out)[row]);
    });
  }

  void execute(const Overlay& op) {
    const int width = width_of(op.out);
    for_rows(count_of(op.out), width, [&](int row, int) {
      const bool is_picture = !batch_->spans[row].empty();
      float* out = rows_of(op.out)[row];
      std::copy_n(rows_of(is_picture ? op.pictures : op.in)[row], width, out);
      if (is_picture && op.adds) kernels_.add_scaled(out, 1, rows_of(op.in)[row], width);
    });
  }

  void execute(const Clamp& op) {
    for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
      const float* in = rows_of(op.in)[row];
      std::transform(in, in + width_of(op.out), rows_of(op.out)[row],
                     [&](float x) { return std::min(std::max(x, op.least), op.most); });
    });
  }

  void execute(const Adapt& op) {
    AdapterMixer::Operands used{rows_of(op.in), rows_of(op.strengths), rows_of(op.residual)};
    for (size_t i = 0; i < op.parts.size(); ++i) {
      const Adapt::Part& part = op.parts[i];
      used.parts.at(i) = {rows_of(part.base), rows_of(part.out), width_of(part.out)};
    }
    adapter_mixer_.run(op, used, count_of(op.in));
  }

  const Context& context_;
  const Kernels& kernels_;
  const Program& program_;
  Cut cut_;
  Capacity capacity_;
  Weights weights_;
  ValueLayout layout_;
  Multiplier multiplier_;
  Attender attender_;
  BlockChooser chooser_;
  Recurrence recurrence_;
  ExpertMixer mixer_;
  AdapterMixer adapter_mixer_;
  std::map<StateId, KvCache> caches_;
  std::map<StateId, Pages> snapshots_;
  std::map<StateId, Pages> block_keys_;
  std::map<StateId, Pages*> pages_;  // of all kinds
  std::map<GroupId, int> committed_pages_;
  std::map<RowSet, int> committed_rows_;

  std::shared_ptr<Mapping> workspace_;
  std::byte* values_ = nullptr;
  std::map<RotationId, Rows> turns_;
  int scratch_width_ = 0;
  Rows scratch_;  // a row for each thread
  Half* half_scratch_ = nullptr;
  /// A product writes whole strips, so each head of a `HeadLinear` first gets room for that.
  int padded_heads_width_ = 0;
  Rows padded_heads_;
  std::vector<Product> head_products_;
  const Batch* batch_ = nullptr;
  bool has_kept_batch_ = false;
  Batch kept_batch_;
};

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(const CpuOptions& options)
      : threads_(options.threads, options.teams ? *options.teams : os::node_teams(options.threads)),
        context_{options, choose_kernels(options.kernels), threads_} {}

  std::string name() const override { return format("cpu ({})", context_.kernels.name); }
  uint64_t free_bytes() const override { return os::available_memory(); }
  ThreadPool& threads() override { return threads_; }
  bool supports(const Program& /*program*/, const Operation& /*operation*/) const override {
    return true;
  }

  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return CpuSegment(context_, program, cut, capacity).need();
  }

  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    auto segment = std::make_unique<CpuSegment>(context_, program, cut, capacity);
    segment->load(workspaces_, progress);
    return segment;
  }

 private:
  ThreadPool threads_;
  Context context_;
  WorkspacePool<Mapping> workspaces_;
};

}  // namespace
}  // namespace suri::cpu

std::unique_ptr<suri::Backend> suri::make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}
