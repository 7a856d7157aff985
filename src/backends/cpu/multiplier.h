#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/runs.h"
#include "backends/cpu/weights.h"
#include "base/os/pages.h"

namespace suri::cpu {

/// One matrix, or a gate and its partner, applied to some rows.
struct Product {
  const float* row(int token) const { return in[rows != nullptr ? rows[token] : token]; }
  /// The same product for up to `count` of its tokens.
  Product part(int first, int count) const;

  const Matrix* weight = nullptr;
  const Matrix* gate = nullptr;
  int stacked = 0;  // which of the weights' matrices
  Rows in;
  /// The rows of `in` to take; null takes the first `tokens`.
  const int* rows = nullptr;
  int tokens = 0;
  /// For the first token and channel.
  Epilogue epilogue;
};

/// Runs products on all threads: first their inputs are prepared, then the strips are shared out.
/// If there are too few strips for the threads, the products are first cut into parts by token.
class Multiplier {
 public:
  /// The most tokens in a product. Their sums for one strip then take at most 32 KiB.
  static constexpr int kMaxTokens = 256;

  explicit Multiplier(const Context& context) : context_(context) {}

  /// Plans for a run of up to `products` products with these weights, and `tokens` tokens for each
  /// weight over all of the products.
  void expect(std::span<const Matrix* const> weights, int products, int64_t tokens);
  void carve(Carver& carver);

  void run(std::span<const Product> products);

 private:
  /// A product's rows in the form that one format's kernels read. Products may share one.
  struct Input {
    const Product* product;
    const Matrix* reader;
    std::byte* prepared;
  };
  struct Job {
    const Product* product;
    const std::byte* input;
    const std::byte* gate_input;
  };
  /// Room for one strip's sums, as [token][row].
  struct alignas(64) Sums {
    std::array<float, kMaxTokens * kMostStripRows> of_weight;
    std::array<float, kMaxTokens * kMostStripRows> of_gate;
  };

  std::span<const Product> cut_for_threads(std::span<const Product> products);
  const std::byte* input_for(const Product& product, const Matrix& reader, Carver& carver);
  void prepare_inputs(int columns);
  void run_jobs(int columns);
  void multiply(const Job& job, int strip, int thread, Sums& room) const;

  const Context& context_;
  bool has_small_pages_ = os::has_only_small_pages();
  uint64_t input_bytes_ = 0;
  uint64_t strip_bytes_ = 0;
  std::byte* input_memory_ = nullptr;
  std::byte* strip_memory_ = nullptr;  // a strip for each thread, for weights not repacked
  std::vector<Product> parts_;
  std::vector<Input> inputs_;
  std::vector<Job> jobs_;
  Runs runs_;
};

}  // namespace suri::cpu
