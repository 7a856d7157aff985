#include "backends/opencl/encoder.h"

#include "backends/gpu/best_logits.h"

namespace suri::opencl {
namespace {

gpu::Traits traits_of(const Limits& limits) {
  // `route` keeps up to three floats of local memory for each expert.
  return {.largest_head = largest_head(limits.local_bytes),
          .most_experts = (limits.local_bytes - 1024) / 12,
          .buffer_bytes = limits.buffer_bytes,
          .most_slab_rows = 2048,  // more would only make the scratch memory larger
          .most_banks = kMostBanks,
          .run_rows = 32,
          .head_bytes = head_bytes,
          .prepared_bytes = [](const Weight&, int) { return uint64_t{0}; },
          .attention_bytes = attention_bytes,
          .most_recordings = 16,
          .row_cost = 0.3};
}

void encode(const Task& task, const Norm& op) {
  const int width = task.width(op.in);
  task.add(
      {{"norm"},
       {task.value(op.in), task.weights.constants(), task.value(op.residual)},
       {task.value(op.out)},
       joined(
           {{task.row_set, width, width / op.groups}, task.words_of(&op.normalizer), {op.scale}}),
       {op.groups, task.rows(), 1}});
}

void encode(const Task& task, const Gate& op) {
  task.add_by_channel("gate", {task.value(op.in), task.value(op.gates), task.value(op.residual)},
                      op.out, {task.width(op.gates), op.first, op.activation});
}

void encode(const Task& task, const Clamp& op) {
  task.add_by_channel("clamp_rows", {task.value(op.in)}, op.out, {op.least, op.most});
}

void encode(const Task& task, const Overlay& op) {
  task.add_by_channel("overlay", {task.value(op.in), task.value(op.pictures)}, op.out, {op.adds});
}

void encode(const Task& task, const Join& op) {
  task.add_by_channel("join", {task.value(op.left), task.value(op.right)}, op.out,
                      {task.width(op.left) / op.heads, task.width(op.right) / op.heads});
}

void encode(const Task& task, const ReadStreams& op) {
  task.add_by_channel("read_streams", {task.value(op.streams), task.value(op.gates)}, op.out,
                      {task.width(op.streams) / task.width(op.out), false});
}

void encode(const Task& task, const WriteStreams& op) {
  task.add_by_channel("write_streams",
                      {task.value(op.in), task.value(op.gates), task.value(op.residual)}, op.out,
                      {task.width(op.gates), op.takes_roots});
}

void encode(const Task& task, const Gather& op) {
  const int slab_rows = task.workspace.slab_rows();
  for (int slab = 0; task.rows(task.program.values[op.in].rows, slab) > 0; ++slab) {
    task.add_by_channel("gather", {task.workspace.value(op.in, slab)}, op.out,
                        {slab * slab_rows, slab_rows});
  }
}

void encode(const Task& task, const Route& op) {
  const int experts = task.width(op.scores);
  const int chosen = task.width(op.experts);
  task.add({.kernel = {"route"},
            .reads = {task.value(op.scores), task.copy_of(op.bias)},
            .writes = {task.value(op.experts), task.value(op.shares)},
            .parameters = {task.row_set, experts, chosen, op.sigmoid, op.renormalize, op.groups,
                           op.used_groups},
            .grid = {1, task.rows(), 1},
            .group_work = 1.0 * experts * experts,
            .shared_bytes = 4 * (experts + op.groups + chosen)});
}

int most_sequences(const Task& task) { return std::min(task.shape.sequences, task.rows()); }

void encode(const Task& task, const Convolution& op) {
  const int width = task.width(op.in);
  task.add({{"convolution"},
            {task.value(op.in), task.copy_of(op.taps), task.copy_of(op.bias)},
            {task.value(op.out), task.cache.range(task.cache.shards(op.state).front(), 0)},
            {width, op.taps.size() / width, op.activation},
            {task.groups_for(width), 1, most_sequences(task)}});
}

void encode(const Task& task, const Scan& op) {
  const State& state = task.program.states[op.state];
  const ScanLayout layout(op, state);
  const Range strengths = op.rule == Scan::Rule::delta ? task.value(op.strengths) : Range();
  for (const gpu::KvCache::Shard& shard : task.cache.shards(op.state)) {
    task.add({{"scan"},
              {task.value(op.in), task.value(op.steps), strengths, task.copy_of(op.step_bias),
               task.copy_of(op.rates), task.copy_of(op.skips)},
              {task.value(op.out), task.cache.range(shard, 0)},
              {task.width(op.in), layout.queries, layout.keys, layout.values, state.key_size,
               state.value_size, state.heads, op.key_heads, op.take_turns, shard.first_head,
               shard.heads, op.epsilon},
              {task.groups_for(state.value_size), shard.heads, most_sequences(task)},
              6.0 * task.threads * state.key_size * task.rows() / most_sequences(task)});
  }
}

class Kernels final : public gpu::Kernels {
 public:
  Kernels(const Limits& limits, bool deterministic)
      : gpu::Kernels(traits_of(limits)), threads_(limits.threads), deterministic_(deterministic) {}

  void encode_operation(const gpu::Task& shared, const Operation& operation) const override {
    const Task task{shared, threads_, deterministic_};
    // No kernel here does the work of two operations.
    if (task.norm != nullptr) encode(task, *task.norm);
    if (task.store != nullptr) encode(task, *task.store);
    std::visit([&](const auto& op) { encode(task, op); }, operation);
  }

  void encode_best_logits(const gpu::Task& task, ValueId logits) const override {
    // The driver copies back all that it is given.
    const Range best = task.workspace.best(task.slab);
    const uint64_t bytes = std::min<uint64_t>(best.bytes, sizeof(gpu::BestLogits) * task.rows());
    task.launches.push_back({{"best_logits"},
                             {task.table(), task.value(logits)},
                             {best.part(0, bytes)},
                             {task.width(logits), kBestLogits},
                             {1, task.rows(), 1},
                             2.0 * task.width(logits)});
  }

 private:
  int threads_;
  bool deterministic_;
};

}  // namespace

std::unique_ptr<gpu::Kernels> make_kernels(const Limits& limits, bool deterministic) {
  return std::make_unique<Kernels>(limits, deterministic);
}

Words joined(std::initializer_list<Words> lists) {
  Words all;
  for (const Words& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

int Task::start_of(const std::vector<float>& floats) const {
  const std::optional<Range> copy = weights.copy_of(floats);
  return copy ? static_cast<int>((copy->offset - weights.constants().offset) / sizeof(float)) : -1;
}

Words Task::words_of(const Normalizer* norm) const {
  if (norm == nullptr) return {-1, -1, false, 0.0F};
  return {start_of(norm->gain), start_of(norm->bias), norm->kind == Normalizer::Kind::layer,
          norm->epsilon};
}

void Task::add(gpu::Launch launch) const {
  launch.reads.insert(launch.reads.begin(), table());
  launches.push_back(std::move(launch));
}

void Task::add_by_channel(std::string_view kernel, std::vector<Range> reads, ValueId out,
                          const Words& parameters) const {
  add({{kernel},
       std::move(reads),
       {value(out)},
       joined({{row_set, width(out)}, parameters}),
       {groups_for(width(out)), rows(), 1}});
}

}  // namespace suri::opencl
