#pragma once

#include <vector>

#include "backends/cpu/kv_cache.h"
#include "backends/cpu/runs.h"

namespace suri::cpu {

/// Shares an `Attention` out among the threads.
///
/// A query is one head of one row. The queries that read the same KV head of a sequence are taken
/// in tiles, so that its keys and values are read once for all of them. When there are too few
/// tiles to keep the threads busy, as in decoding, the spans of each tile are shared out too,
/// and if that is not enough the tiles are made smaller.
///
/// A row that sees only some blocks has tiles of its own, and its spans are of its
/// `ChosenPositions`.
class Attender {
 public:
  Attender(const Context& context, const Capacity& capacity)
      : context_(context), capacity_(capacity) {}

  void expect(const Attention& op, const KvCache& cache, int heads);
  void carve(Carver& carver);

  /// Each row of `blocks` has `block_count` of them.
  void run(const Attention& op, const KvCache& cache, const Batch& batch, int heads, Rows queries,
           Rows blocks, int block_count, Rows out);

 private:
  struct Tile {
    const SequenceRows* sequence;
    int kv_head;
    /// Queries are counted row by row within the sequence and the KV head's group.
    int first_query;
    int queries;
    int first_span;
    int end_span;
    /// When spans are shared out: where its partials start, which are by span and then by query.
    int64_t first_partial;
  };
  struct Scratch {
    float* queries;
    float* totals;
    float* partials;
    Half* decoded;
    std::byte* gathered;
  };
  class Pass;

  /// Lists the tiles. True if their spans should be shared out.
  bool plan(const Pass& pass, const Batch& batch);
  void list_tiles(const Pass& pass, const Batch& batch, int tile_queries);
  void run_by_tiles(const Pass& pass);
  void run_by_spans(const Pass& pass);

  const Context& context_;
  Capacity capacity_;
  int head_size_ = 0;
  size_t decoded_halves_ = 0;
  size_t gathered_bytes_ = 0;
  int64_t shared_partial_count_ = 0;
  float* shared_partials_ = nullptr;
  std::vector<Scratch> scratch_;  // by thread
  std::vector<Tile> tiles_;
  int64_t partial_count_ = 0;  // that sharing their spans out would need
  Runs spans_;                 // by tile
  Runs queries_;               // by tile
};

}  // namespace suri::cpu
