#include "backends/cpu/experts.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

namespace suri::cpu {
namespace {

constexpr float kTaken = -std::numeric_limits<float>::infinity();
/// Below any real merit, but above one that is taken.
constexpr float kPassedOver = std::numeric_limits<float>::lowest();

/// Marks the first of the largest merits as taken. Even among NaNs, none is taken twice.
int take_best(float* merits, int count) {
  int best = 0;
  float largest = merits[0];
  for (int i = 1; i < count; ++i) {
    if (merits[i] > largest || largest == kTaken) largest = merits[best = i];
  }
  merits[best] = kTaken;
  return best;
}

void pass_over_worse_groups(const Route& op, float* merits, int count, float* group_merits) {
  const ptrdiff_t size = count / op.groups;
  for (int group = 0; group < op.groups; ++group) {
    float best = kPassedOver;
    float second = kPassedOver;
    for (const float merit : std::span(merits + group * size, size)) {
      second = std::max(second, std::min(best, merit));
      best = std::max(best, merit);
    }
    group_merits[group] = std::max(kPassedOver, best + second);
  }
  for (int k = 0; k < op.used_groups; ++k) take_best(group_merits, op.groups);
  for (int group = 0; group < op.groups; ++group) {
    if (group_merits[group] != kTaken) std::fill_n(merits + group * size, size, kPassedOver);
  }
}

const float* bias_of(const std::vector<float>& biases, const Matrix& matrix, int expert) {
  return biases.empty() ? nullptr : &biases[static_cast<size_t>(expert) * matrix.source->rows];
}

}  // namespace

void route_row(const Kernels& kernels, const Route& op, const float* scores, int count, int used,
               float* scratch, float* experts, float* shares) {
  float* chances = scratch;
  float* merits = chances + count;
  kernels.activate(op.sigmoid ? Activation::sigmoid : Activation::none, scores, chances, count);
  if (!op.sigmoid) kernels.softmax(chances, count);
  std::copy_n(chances, count, merits);
  if (!op.bias.empty()) kernels.add_scaled(merits, 1, op.bias.data(), count);
  if (op.used_groups < op.groups) pass_over_worse_groups(op, merits, count, merits + count);
  float total = kLeastShares;
  for (int k = 0; k < used; ++k) {
    const int best = take_best(merits, count);
    experts[k] = static_cast<float>(best);
    total += shares[k] = chances[best];
  }
  if (!op.renormalize) return;
  for (int k = 0; k < used; ++k) shares[k] /= total;
}

void ExpertMixer::expect(const Operands& operands, int rows) {
  const int count = operands.up.source->count;
  const int64_t choices = int64_t{std::min(rows, Multiplier::kMaxTokens)} * operands.used;
  const std::array first_stage = {&operands.up, operands.gate};
  multiplier_.expect(
      std::span<const Matrix* const>(first_stage).first(operands.gate != nullptr ? 2 : 1), count,
      choices);
  multiplier_.expect(std::array{&operands.down}, count, choices);
  max_choices_ = std::max(max_choices_, choices);
  hidden_width_ = std::max(hidden_width_, operands.up.source->rows);
  out_width_ = std::max(out_width_, operands.down.source->rows);
  ends_.reserve(count);
  products_.reserve(count);
}

void ExpertMixer::carve(Carver& carver) {
  hidden_ = carver.take_rows(max_choices_, hidden_width_);
  results_ = carver.take_rows(max_choices_, out_width_);
  sorted_rows_ = carver.take<int>(max_choices_);
  places_ = carver.take<int>(max_choices_);
}

void ExpertMixer::run(const Experts& op, const Operands& operands, int rows) {
  for (int first = 0; first < rows; first += Multiplier::kMaxTokens) {
    run_chunk(op, operands, first, std::min(Multiplier::kMaxTokens, rows - first));
  }
}

void ExpertMixer::run_chunk(const Experts& op, const Operands& operands, int first_row, int rows) {
  const int used = operands.used;
  const auto for_choices = [&](const auto& visit) {
    for (int row = first_row, choice = 0; row < first_row + rows; ++row) {
      const float* experts = operands.experts[row];
      for (int k = 0; k < used; ++k) visit(choice++, row, static_cast<int>(experts[k]));
    }
  };
  // A counting sort. Each count becomes a start, which moves on to the end as choices are placed.
  ends_.assign(operands.up.source->count, 0);
  for_choices([&](int /*choice*/, int /*row*/, int expert) { ++ends_[expert]; });
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
  for_choices([&](int choice, int row, int expert) {
    places_[choice] = ends_[expert]++;
    sorted_rows_[places_[choice]] = row;
  });

  const auto multiply = [&](const auto& product_from) {
    products_.clear();
    for (int expert = 0, begin = 0; expert < std::ssize(ends_); begin = ends_[expert++]) {
      if (ends_[expert] == begin) continue;
      Product& product = products_.emplace_back(product_from(expert, begin));
      product.stacked = expert;
      product.tokens = ends_[expert] - begin;
    }
    multiplier_.run(products_);
  };
  multiply([&](int expert, int begin) {
    return Product{.weight = &operands.up,
                   .gate = operands.gate,
                   .in = operands.in,
                   .rows = sorted_rows_ + begin,
                   .epilogue = {.bias = bias_of(op.up_bias, operands.up, expert),
                                .gate_bias = bias_of(op.gate_bias, operands.up, expert),
                                .activation = op.activation,
                                .out = hidden_[begin],
                                .stride = hidden_.stride}};
  });
  multiply([&](int expert, int begin) {
    return Product{.weight = &operands.down,
                   .in = {hidden_[begin], hidden_.stride},
                   .epilogue = {.bias = bias_of(op.down_bias, operands.down, expert),
                                .out = results_[begin],
                                .stride = results_.stride}};
  });
  mix(op, operands, first_row, rows);
}

void ExpertMixer::mix(const Experts& op, const Operands& operands, int first_row, int rows) const {
  constexpr int kBlock = 512;  // channels, so that one row can be shared out too
  const int width = operands.down.source->rows;
  const int blocks = ceil_div(width, kBlock);
  const int used = operands.used;
  const auto mix_block = [&](int index, int channel) {
    const int row = first_row + index;
    const int channels = std::min(kBlock, width - channel);
    float* sum = operands.out[row] + channel;
    const auto add = [&](float scale, const float* term) {
      context_.kernels.add_scaled(sum, scale, term + channel, channels);
    };
    std::fill_n(sum, channels, 0.0F);
    for (int k = 0; k < used; ++k) {
      add(op.scale * operands.shares[row][k], results_[places_[index * used + k]]);
    }
    if (op.residual) add(1, operands.residual[row]);
  };
  const int64_t grain = grain_for(int64_t{std::min(kBlock, width)} * used);
  context_.threads.for_ranges(int64_t{rows} * blocks, grain, [&](int64_t begin, int64_t end, int) {
    for (auto item = static_cast<int>(begin); item < end; ++item) {
      mix_block(item / blocks, item % blocks * kBlock);
    }
  });
}

}  // namespace suri::cpu
