#include "backends/vulkan/encoder.h"

#include "backends/gpu/weight_layout.h"

namespace suri::vulkan {
namespace {

gpu::Traits traits_of(const Device& device) {
  // The first three are what the shaders' shared memory and registers hold.
  return {.largest_head = 576,
          .most_experts = 2048,
          .largest_scan_key = 1024,
          .buffer_bytes = device.limits.buffer_bytes,
          .most_slab_rows = 2048,  // more would only make the scratch memory larger
          .most_banks = kMostBanks,
          .run_rows = 32,
          .head_bytes = head_bytes,
          .prepared_bytes = prepared_bytes,
          .attention_bytes = attention_bytes,
          .most_recordings = 32,
          .row_cost = 0.2};
}

void encode(const Task& task, const Embed& op) {
  const int columns = task.width(op.out);
  for (const auto& [index, weight, piece, scale] : gpu::table_pieces(task, op)) {
    task.add({{"embed", gpu::WeightLayout::of(weight.type).settings()},
              {task.table(), task.weights.range(piece)},
              {task.value(op.out)},
              {index, columns, gpu::strip_bytes(weight) / sizeof(uint32_t), piece.first_row,
               piece.rows, scale},
              {ceil_div(columns, 4 * 64), task.rows(), 1}});
  }
}

void encode(const Task& task, const Gate& op) {
  const int width = task.width(op.out);
  task.add({{"gate"},
            {task.table(), task.value(op.in), task.value(op.gates), task.value(op.residual)},
            {task.value(op.out)},
            {task.row_set, width, task.width(op.gates), op.first, op.activation,
             op.residual.has_value()},
            {ceil_div(width, 128), task.rows(), 1}});
}

void encode(const Task& task, const Join& op) {
  task.add(
      {{"join"},
       {task.table(), task.value(op.left), task.value(op.right)},
       {task.value(op.out)},
       {task.row_set, op.heads, task.width(op.left) / op.heads, task.width(op.right) / op.heads},
       {ceil_div(task.width(op.out), 128), task.rows(), 1}});
}

void encode(const Task& task, const ReadStreams& op) {
  const int width = task.width(op.out);
  task.add({{"read_streams"},
            {task.table(), task.value(op.streams), task.value(op.gates)},
            {task.value(op.out)},
            {task.row_set, width, task.width(op.streams) / width},
            {ceil_div(width, 128), task.rows(), 1}});
}

void encode(const Task& task, const WriteStreams& op) {
  const int width = task.width(op.in);
  task.add({{"write_streams"},
            {task.table(), task.value(op.in), task.value(op.gates), task.value(op.residual)},
            {task.value(op.out)},
            {task.row_set, width, task.width(op.gates), op.takes_roots, op.residual.has_value()},
            {ceil_div(width, 128), task.rows(), task.width(op.gates)}});
}

void encode(const Task& task, const Route& op) {
  const Settings settings = {{"experts", task.width(op.scores)},
                             {"softmax", !op.sigmoid},
                             {"has_bias", !op.bias.empty()},
                             {"groups", op.used_groups < op.groups ? op.groups : 1}};
  task.add(
      {{"route", settings},
       {task.table(), task.value(op.scores), task.weights.copy_of(op.bias).value_or(task.table())},
       {task.value(op.experts), task.value(op.shares)},
       {task.row_set, task.width(op.experts), op.renormalize, op.used_groups},
       {task.rows(), 1, 1}});
}

void encode(const Task& task, const Overlay& op) {
  const int width = task.width(op.out);
  task.add({{"overlay"},
            {task.table(), task.value(op.in), task.value(op.pictures)},
            {task.value(op.out)},
            {width, op.adds},
            {ceil_div(width, 128), task.rows(), 1}});
}

void encode(const Task& task, const Clamp& op) {
  const int width = task.width(op.out);
  task.add({{"clamp"},
            {task.table(), task.value(op.in)},
            {task.value(op.out)},
            {task.row_set, width, op.least, op.most},
            {ceil_div(width, 128), task.rows(), 1}});
}

void encode(const Task& task, const Gather& op) {
  const int width = task.width(op.in);
  const int slab_rows = task.workspace.slab_rows();
  for (int slab = 0; task.rows(task.program.values[op.in].rows, slab) > 0; ++slab) {
    task.add({{"gather"},
              {task.table(), task.workspace.value(op.in, slab)},
              {task.value(op.out)},
              {task.row_set, width, slab * slab_rows, slab_rows},
              {ceil_div(width, 128), task.rows(), 1}});
  }
}

class Kernels final : public gpu::Kernels {
 public:
  Kernels(const Device& device, bool deterministic)
      : gpu::Kernels(traits_of(device)), device_(device), deterministic_(deterministic) {}

  void encode_operation(const gpu::Task& task, const Operation& operation) const override {
    std::visit([&](const auto& op) { encode(Task{task, device_, deterministic_}, op); }, operation);
  }

  void encode_best_logits(const gpu::Task& task, ValueId logits) const override {
    const int threads = std::min(device_.tuning.best_logits_threads, device_.limits.threads);
    task.launches.push_back({{"best_logits", {{"threads", threads}, {"wanted", kBestLogits}}},
                             {task.table(), task.value(logits)},
                             {task.workspace.best(task.slab)},
                             {task.width(logits)},
                             {task.rows(), 1, 1},
                             2.0 * task.width(logits)});
  }

 private:
  const Device& device_;
  bool deterministic_;
};

}  // namespace

std::unique_ptr<gpu::Kernels> make_kernels(const Device& device, bool deterministic) {
  return std::make_unique<Kernels>(device, deterministic);
}

uint32_t Task::start_of(const std::vector<float>& floats) const {
  const std::optional<Range> copy = weights.copy_of(floats);
  return copy ? (copy->offset - weights.constants().offset) / sizeof(float) : kAbsent;
}

gpu::Launch for_each_row(const Task& task, std::string_view shader, Range input, int columns,
                         int rows_per_token, const Norm* norm, Range output) {
  const int threads = columns >= 2048 && task.device.limits.threads >= 256 ? 256 : 64;
  const Norm none;
  const Norm& op = norm != nullptr ? *norm : none;
  const Normalizer& normalizer = op.normalizer;
  return {{shader,
           {{"threads", threads},
            {"normalizes", norm != nullptr},
            {"whole_quads", columns % 4 == 0},
            {"centres", normalizer.kind == Normalizer::Kind::layer},
            {"has_bias", !normalizer.bias.empty()}}},
          {task.table(), input, task.weights.constants()},
          {output},
          {task.row_set, rows_per_token, columns, task.start_of(normalizer.gain),
           task.start_of(normalizer.bias), normalizer.epsilon, op.scale},
          {1, task.rows() * rows_per_token, 1}};
}

void encode(const Task& task, const Norm& op) {
  gpu::Launch launch = for_each_row(task, "norm", task.value(op.in), task.width(op.in) / op.groups,
                                    op.groups, &op, task.value(op.out));
  launch.kernel.settings.emplace("has_residual", op.residual.has_value());
  launch.reads.push_back(task.value(op.residual));
  task.add(std::move(launch));
}

}  // namespace suri::vulkan
