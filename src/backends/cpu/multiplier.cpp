#include "backends/cpu/multiplier.h"

#include <algorithm>

namespace suri::cpu {
namespace {

// The least work that is worth handing to a thread.
constexpr int64_t kGrainMultiplyAdds = 64 << 10;
// With fewer strips than this for each thread, many would stand idle at the end of a product.
constexpr int kStripsPerThread = 3;
// A part of a product has a multiple of this many tokens, which repays unpacking a strip once more.
// It is even, so the parts' inputs need no more padding than the whole's.
constexpr int kPartTokens = 16;

bool have_same_rows(const Product& a, const Product& b) {
  if (a.tokens != b.tokens) return false;
  return a.tokens == 1 ? a.row(0) == b.row(0) : a.in.data == b.in.data && a.rows == b.rows;
}

/// Has the processor look up the small pages that follow a strip, which need not exist. The
/// kernels' own prefetches come too late for that. It asks for each page's last line, since the
/// first measured slower.
void look_up_pages_ahead(const std::byte* strip, size_t bytes) {
  constexpr size_t kPage = 4 << 10;
  constexpr size_t kLead = 16 * kPage;
  const size_t to_last_byte = kPage - 1 - reinterpret_cast<uintptr_t>(strip) % kPage;
  for (size_t at = to_last_byte; at < bytes; at += kPage) {
    __builtin_prefetch(strip + at + kLead, 0, 0);
  }
}

}  // namespace

Product Product::part(int first, int count) const {
  Product part = *this;
  part.tokens = std::min(count, tokens - first);
  if (rows != nullptr) {
    part.rows += first;
  } else {
    part.in.data = in[first];
  }
  part.epilogue.out += first * epilogue.stride;
  if (epilogue.residual != nullptr) part.epilogue.residual += first * epilogue.stride;
  return part;
}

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
  const size_t parts = products + weights.size() * tokens / kPartTokens;
  parts_.reserve(parts);
  inputs_.reserve(2 * parts);
  jobs_.reserve(parts);
  runs_.reserve(parts * std::max<size_t>(2, context_.threads.teams().size()));
}

void Multiplier::carve(Carver& carver) {
  input_memory_ = carver.take<std::byte>(input_bytes_);
  strip_memory_ = carver.take<std::byte>(strip_bytes_ * context_.threads.size());
}

std::span<const Product> Multiplier::cut_for_threads(std::span<const Product> products) {
  int strips = 0;
  int tokens = 0;
  for (const Product& product : products) {
    strips += product.weight->strips;
    tokens = std::max(tokens, product.tokens);
  }
  const int threads = context_.threads.size();
  const int parts = threads == 1 ? 1 : ceil_div(kStripsPerThread * threads, strips);
  const int size = round_up(ceil_div(tokens, parts), kPartTokens);
  if (size >= tokens) return products;
  parts_.clear();
  for (int first = 0; first < tokens; first += size) {
    for (const Product& product : products) {
      if (first < product.tokens) parts_.push_back(product.part(first, size));
    }
  }
  return parts_;
}

const std::byte* Multiplier::input_for(const Product& product, const Matrix& reader,
                                       Carver& carver) {
  // Products that share their rows are neighbours.
  for (size_t i = inputs_.size(); i-- > 0;) {
    const Input& input = inputs_[i];
    if (!have_same_rows(*input.product, product)) break;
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
  for (const Product& product : cut_for_threads(products)) {
    jobs_.push_back(
        {&product, input_for(product, *product.weight, carver),
         product.gate != nullptr ? input_for(product, *product.gate, carver) : nullptr});
  }
  const int columns = products.front().weight->source->columns;
  prepare_inputs(columns);
  run_jobs(columns);
}

void Multiplier::prepare_inputs(int columns) {
  runs_.clear();
  for (const Input& input : inputs_) runs_.add(input.product->tokens);
  runs_.share_out(context_.threads, grain_for(columns), [&](size_t run, int begin, int end, int) {
    const auto& [product, reader, prepared] = inputs_[run];
    for (int token = begin; token < end; ++token) {
      reader->kernels.prepare(product->row(token), columns, token, product->tokens, prepared);
    }
  });
}

void Multiplier::run_jobs(int columns) {
  // Every job's first band comes first, and so on, so each node's threads get the strips it holds.
  const size_t jobs = jobs_.size();
  const size_t bands = jobs_.front().product->weight->bands.size();
  runs_.clear();
  for (size_t band = 0; band < bands; ++band) {
    for (const Job& job : jobs_) runs_.add(job.product->weight->bands[band].strips);
  }
  const int64_t strip_work =
      int64_t{context_.kernels.strip_rows} * columns * jobs_.front().product->tokens;
  runs_.share_out(context_.threads, ceil_div(kGrainMultiplyAdds, strip_work),
                  [&](size_t run, int begin, int end, int thread) {
                    const Job& job = jobs_[run % jobs];
                    const int first = job.product->weight->bands[run / jobs].first;
                    // Not for each strip: Windows touches every page of a frame as it makes one.
                    Sums room;
                    for (int strip = begin; strip < end; ++strip)
                      multiply(job, first + strip, thread, room);
                  });
}

void Multiplier::multiply(const Job& job, int strip, int thread, Sums& room) const {
  const Product& product = *job.product;
  const auto sum_up = [&](const Matrix& matrix, const std::byte* input, float* sums) {
    std::byte* scratch = strip_memory_ + thread * strip_bytes_;
    const std::byte* weights = matrix.strip(product.stacked, strip, scratch);
    if (has_small_pages_ && weights != scratch) look_up_pages_ahead(weights, matrix.strip_bytes);
    matrix.kernels.multiply(weights, matrix.source->columns, input, product.tokens, sums);
    if (matrix.source->scales.empty()) return;
    const float scale = matrix.source->scale(product.stacked);
    for (int i = 0; i < product.tokens * context_.kernels.strip_rows; ++i) sums[i] *= scale;
  };
  if (product.gate != nullptr) sum_up(*product.gate, job.gate_input, room.of_gate.data());
  sum_up(*product.weight, job.input, room.of_weight.data());

  Epilogue epilogue = product.epilogue;
  const int strip_rows = context_.kernels.strip_rows;
  const int channel = strip * strip_rows;
  for (const float** pointer : {&epilogue.bias, &epilogue.gate_bias, &epilogue.residual}) {
    if (*pointer != nullptr) *pointer += channel;
  }
  epilogue.out += channel;
  epilogue.channels = std::min(strip_rows, product.weight->source->rows - channel);
  context_.kernels.finish(epilogue, room.of_weight.data(),
                          product.gate != nullptr ? room.of_gate.data() : nullptr, product.tokens);
}

}  // namespace suri::cpu
