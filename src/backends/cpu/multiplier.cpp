#include "backends/cpu/multiplier.h"

#include <algorithm>
#include <array>

namespace suri::cpu {
namespace {

// The least work that is worth handing to a thread.
constexpr int64_t kGrainInputValues = 16 << 10;
constexpr int64_t kGrainMultiplyAdds = 64 << 10;

/// Calls `visit(item, index)` for the part [begin, end) of all items' indices laid end to end.
template <class Item, class Count, class Visit>
void visit_range(const std::vector<Item>& items, int64_t begin, int64_t end, const Count& count_of,
                 const Visit& visit) {
  for (const Item& item : items) {
    const int64_t count = count_of(item);
    for (int64_t index = std::max<int64_t>(begin, 0); index < std::min(end, count); ++index) {
      visit(item, static_cast<int>(index));
    }
    begin -= count;
    end -= count;
    if (end <= 0) return;
  }
}

/// Shares the indices of all items among the threads; `visit` also gets the thread's number.
template <class Item, class Count, class Visit>
void share_out(ThreadPool& threads, const std::vector<Item>& items, int64_t grain,
               const Count& count_of, const Visit& visit) {
  int64_t total = 0;
  for (const Item& item : items) total += count_of(item);
  threads.for_ranges(total, grain, [&](int64_t begin, int64_t end, int thread) {
    visit_range(items, begin, end, count_of,
                [&](const Item& item, int index) { visit(item, index, thread); });
  });
}

}  // namespace

void Multiplier::expect(std::span<const Matrix* const> weights, int products, int64_t tokens) {
  constexpr uint64_t kAlignment = 64;
  uint64_t bytes = 0;
  for (const Matrix* weight : weights) {
    bytes += weight->kernels.input_bytes(weight->source->columns) * tokens + kAlignment * products;
    if (weight->packed_strips < weight->all_strips()) {
      strip_bytes_ = std::max(strip_bytes_, round_up<uint64_t>(weight->strip_bytes, kAlignment));
    }
  }
  input_bytes_ = std::max(input_bytes_, bytes);
  inputs_.reserve(size_t{2} * products);
  jobs_.reserve(products);
}

void Multiplier::carve(Carver& carver) {
  input_memory_ = carver.take<std::byte>(input_bytes_);
  strip_memory_ = carver.take<std::byte>(strip_bytes_ * context_.threads.size());
}

const std::byte* Multiplier::input_for(const Product& product, const Matrix& reader,
                                       Carver& carver) {
  // Products that share their rows are neighbours.
  for (size_t i = inputs_.size(); i-- > 0;) {
    const Input& input = inputs_[i];
    if (input.product->in.data != product.in.data || input.product->rows != product.rows) break;
    if (input.reader->source->type == reader.source->type) return input.prepared;
  }
  const size_t bytes = reader.kernels.input_bytes(reader.source->columns) * product.tokens;
  inputs_.push_back({&product, &reader, carver.take<std::byte>(bytes)});
  return inputs_.back().prepared;
}

void Multiplier::run(std::span<const Product> products) {
  inputs_.clear();
  jobs_.clear();
  Carver carver(input_memory_);
  for (const Product& product : products) {
    jobs_.push_back(
        {&product, input_for(product, *product.weight, carver),
         product.gate != nullptr ? input_for(product, *product.gate, carver) : nullptr});
  }
  const int columns = products.front().weight->source->columns;

  share_out(
      context_.threads, inputs_, std::max<int64_t>(4, kGrainInputValues / columns),
      [](const Input& input) { return input.product->tokens; },
      [&](const Input& input, int token, int /*thread*/) {
        const Product& product = *input.product;
        const float* row = product.in[product.rows != nullptr ? product.rows[token] : token];
        input.reader->kernels.prepare(row, columns, token, product.tokens, input.prepared);
      });

  const int64_t strip_work =
      int64_t{context_.kernels.strip_rows} * columns * products.front().tokens;
  share_out(
      context_.threads, jobs_, ceil_div(kGrainMultiplyAdds, strip_work),
      [](const Job& job) { return job.product->weight->strips; },
      [&](const Job& job, int strip, int thread) { multiply(job, strip, thread); });
}

void Multiplier::multiply(const Job& job, int strip, int thread) const {
  const Product& product = *job.product;
  const auto sum_up = [&](const Matrix& matrix, const std::byte* input, float* sums) {
    std::byte* scratch = strip_memory_ + thread * strip_bytes_;
    matrix.kernels.multiply(matrix.strip(product.stacked, strip, scratch), matrix.source->columns,
                            input, product.tokens, sums);
  };
  alignas(64) std::array<float, kMaxTokens * kMostStripRows> sums;
  alignas(64) std::array<float, kMaxTokens * kMostStripRows> gate_sums;
  if (product.gate != nullptr) sum_up(*product.gate, job.gate_input, gate_sums.data());
  sum_up(*product.weight, job.input, sums.data());

  Epilogue epilogue = product.epilogue;
  const int strip_rows = context_.kernels.strip_rows;
  const int channel = strip * strip_rows;
  for (const float** pointer : {&epilogue.bias, &epilogue.gate_bias, &epilogue.residual}) {
    if (*pointer != nullptr) *pointer += channel;
  }
  epilogue.out += channel;
  epilogue.channels = std::min(strip_rows, product.weight->source->rows - channel);
  context_.kernels.finish(epilogue, sums.data(),
                          product.gate != nullptr ? gate_sums.data() : nullptr, product.tokens);
}

}  // namespace suri::cpu
