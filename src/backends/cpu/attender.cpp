#include "backends/cpu/attender.h"

#include <algorithm>
#include <array>

namespace suri::cpu {
namespace {

constexpr int kTileQueries = 48;

}  // namespace

/// One run of the operation.
class Attender::Pass {
 public:
  const Kernels& kernels;
  const Attention& op;
  const KvCache& cache;
  int head_size;
  int group;  // query heads for each KV head
  Rows queries;
  Rows out;

  Visible visible(const Tile& tile, int query) const {
    const int row = (tile.first_query + query) / group;
    return visible_from(op, *tile.sequence, tile.sequence->first_position + row);
  }

  void gather_queries(const Tile& tile, const Scratch& scratch) const {
    for (int query = 0; query < tile.queries; ++query) {
      const float* head = head_of(queries, tile, query);
      float* scaled = scratch.queries + static_cast<ptrdiff_t>(query) * head_size;
      std::fill_n(scaled, head_size, 0.0F);
      kernels.add_scaled(scaled, op.scale, head, head_size);
    }
  }

  void attend(const Tile& tile, int span, const Scratch& scratch, float* partials) const {
    std::array<Visible, kTileQueries> within;
    for (int query = 0; query < tile.queries; ++query) {
      const Visible all = visible(tile, query);
      within[query] = {std::clamp(all.begin - span * kSpanTokens, 0, kSpanTokens),
                       std::clamp(all.end - span * kSpanTokens, 0, kSpanTokens)};
    }
    const std::span<const int> table = tile.sequence->pages[cache.state().pool];
    const SpanPages pages =
        cache.span_pages(table.subspan(static_cast<size_t>(span) * kSpanPages), tile.kv_head,
                         {within[0].begin, within[tile.queries - 1].end}, scratch.decoded);
    kernels.attend({scratch.queries, within.data(), tile.queries, head_size, op.soft_cap}, pages,
                   partials);
  }

  void write(const Tile& tile, const float* totals) const {
    for (int query = 0; query < tile.queries; ++query, totals += partial_floats(head_size)) {
      float* head = head_of(out, tile, query);
      std::fill_n(head, head_size, 0.0F);
      kernels.add_scaled(head, 1 / totals[padded_width(head_size) + kTotal], totals, head_size);
    }
  }

 private:
  float* head_of(Rows rows, const Tile& tile, int query) const {
    const int index = tile.first_query + query;
    const ptrdiff_t head = tile.kv_head * group + index % group;
    return rows[tile.sequence->first_row + index / group] + head * head_size;
  }
};

void Attender::expect(const KvCache& cache, int heads) {
  head_size_ = std::max(head_size_, cache.state().head_size);
  decoded_halves_ = std::max(decoded_halves_, cache.decoded_halves());
  // Enough for one row at the end of the context. Batches that need more have tiles to share.
  shared_partial_count_ =
      std::max(shared_partial_count_, int64_t{heads} * ceil_div(capacity_.context, kSpanTokens));
}

void Attender::carve(Carver& carver) {
  const uint64_t partial = partial_floats(head_size_);
  shared_partials_ = carver.take<float>(shared_partial_count_ * partial);
  scratch_.resize(context_.threads.size());
  for (Scratch& scratch : scratch_) {
    scratch = {carver.take<float>(kTileQueries * partial),
               carver.take<float>(kTileQueries * partial),
               carver.take<float>(kTileQueries * partial), carver.take<Half>(decoded_halves_)};
  }
}

void Attender::run(const Attention& op, const KvCache& cache, const Batch& batch, int heads,
                   Rows queries, Rows out) {
  const State& state = cache.state();
  const Kernels& kernels = context_.kernels;
  const Pass pass{kernels, op, cache, state.head_size, heads / state.heads, queries, out};

  tiles_.clear();
  int64_t items = 0;
  int64_t partials = 0;
  for (const SequenceRows& sequence : batch.sequences) {
    const int count = sequence.rows * pass.group;
    for (int kv_head = 0; kv_head < state.heads; ++kv_head) {
      // Later rows see more, and starting with them leaves the small tiles to even out the threads.
      for (int first = (count - 1) / kTileQueries * kTileQueries; first >= 0;
           first -= kTileQueries) {
        Tile tile{&sequence, kv_head, first, std::min(kTileQueries, count - first),
                  0,         0,       items, partials};
        tile.first_span = pass.visible(tile, 0).begin / kSpanTokens;
        tile.end_span = ceil_div(pass.visible(tile, tile.queries - 1).end, kSpanTokens);
        items += tile.end_span - tile.first_span;
        partials += int64_t{tile.queries} * (tile.end_span - tile.first_span);
        tiles_.push_back(tile);
      }
    }
  }

  ThreadPool& threads = context_.threads;
  const auto tiles = static_cast<int64_t>(tiles_.size());
  const bool share_spans =
      tiles < int64_t{2} * threads.size() && items > tiles && partials <= shared_partial_count_;
  const auto shared_partials = [&](const Tile& tile, int span) {
    const int64_t first = tile.first_partial + int64_t{tile.queries} * (span - tile.first_span);
    return shared_partials_ + first * partial_floats(state.head_size);
  };
  if (share_spans) {
    threads.for_ranges(items, 1, [&](int64_t begin, int64_t end, int thread) {
      for (const Tile& tile : tiles_) {
        const int64_t from = std::max<int64_t>(begin - tile.first_item, 0) + tile.first_span;
        const int64_t to =
            std::min<int64_t>(end - tile.first_item + tile.first_span, tile.end_span);
        if (from < to) pass.gather_queries(tile, scratch_[thread]);
        for (auto span = static_cast<int>(from); span < to; ++span) {
          pass.attend(tile, span, scratch_[thread], shared_partials(tile, span));
        }
      }
    });
  }

  threads.for_ranges(tiles, 1, [&](int64_t begin, int64_t end, int thread) {
    const Scratch& scratch = scratch_[thread];
    for (const Tile& tile : std::span(tiles_).subspan(begin, end - begin)) {
      const auto partials_of = [&](int span, float* room) {
        if (share_spans) return shared_partials(tile, span);
        pass.attend(tile, span, scratch, room);
        return room;
      };
      if (!share_spans) pass.gather_queries(tile, scratch);
      float* totals = partials_of(tile.first_span, scratch.totals);
      for (int span = tile.first_span + 1; span < tile.end_span; ++span) {
        kernels.merge(totals, partials_of(span, scratch.partials), tile.queries, state.head_size);
      }
      pass.write(tile, totals);
    }
  });
}

}  // namespace suri::cpu
