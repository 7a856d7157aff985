// Attention. A unit is one query head of one row. A workgroup takes eight units that share a KV
// head (grid x) and a run, and goes through their positions a page's worth at a time. The
// workgroups along z take turns at those, and each leaves a part for `merge_attention`.
//
// A part has, for each unit, the quads of its weighted sum of values and one more: the largest
// score and the sum of the weights. The sums grow in place, so that no size of head is compiled in.

#define UNITS 8

enum { SPANS_IGNORED, LOOK_AHEAD, CONFINE };

typedef struct {
  Cache cache;
  int query_heads, run_groups, parts, part_rows;
  int is_causal, window, spans, distances, chosen, block_size;
  float scale, soft_cap;
} Attention;

// As `visible_from`.
INLINE int2 visible(Attention p, global const Entry* entry) {
  const int position = entry->indices[2];
  int2 seen = (int2)(0, p.is_causal ? position + 1 : entry->end_position);
  if (p.window > 0) {
    seen = (int2)(max(0, position + 1 - p.window),
                  seen.y - position > p.window ? position + p.window : seen.y);
  }
  if (entry->span_begin == entry->span_end || p.spans == SPANS_IGNORED) return seen;
  if (p.spans == CONFINE) return (int2)(entry->span_begin, entry->span_end);
  return (int2)(seen.x, max(seen.y, entry->span_end));
}

// With `blocks` each row is a run, and it goes through a list, as in `ChosenPositions`.
KERNEL attention(RANGE(table), RANGE(queries), RANGE(blocks), RANGE(distance_bias), RANGE(parts),
                 BANK_RANGES, Attention p, local float8* own_queries) {
  local float8 slot_scores[PAGE_TOKENS];
  local int places[PAGE_TOKENS];  // a slot's number among those of all pages
  local int units[UNITS], positions[UNITS], begins[UNITS], ends[UNITS];
  local float most[UNITS], totals[UNITS], corrections[UNITS];
  READ(queries); READ(blocks); READ(distance_bias); OPEN(float4, parts); OPEN_BANKS;
  local float* scores = (local float*)slot_scores;
  const bool has_run = GRID_Y / p.run_groups < (blocks ? TABLE->rows[0] : TABLE->runs);
  const int run = has_run ? GRID_Y / p.run_groups : 0;
  const int group = p.query_heads / p.cache.heads;
  const int first_row = blocks ? run : ENTRIES[run].run_first_row;
  const int first_unit = GRID_Y % p.run_groups * UNITS;
  const int run_units = (blocks ? 1 : ENTRIES[run].run_rows) * group;
  const int count = has_run ? min(UNITS, run_units - first_unit) : 0;
  const Stored keys = p.cache.keys, values = p.cache.values;
  const int whole = blocks ? (POSITION(run) + 1) / p.block_size : 0;
  const int dropped = max(0, whole - p.chosen) * p.block_size;
  const int listed = dropped > 0 ? p.chosen * p.block_size : 0;
  const int unit_quads = quads_in(values) + 1;
  parts += GRID_Z * p.part_rows * p.query_heads * unit_quads;

  if (THREAD < UNITS) {
    const int unit = min(first_unit + THREAD, run_units - 1);
    const int row = first_row + unit / group;
    const int2 seen = visible(p, ENTRIES + row);
    units[THREAD] = row * p.query_heads + (p.cache.first_head + GROUP_X) * group + unit % group;
    positions[THREAD] = POSITION(row);
    begins[THREAD] = seen.x;
    ends[THREAD] = seen.y - dropped;
    most[THREAD] = -FLT_MAX;
    totals[THREAD] = 0;
  }
  SYNC();
  for (int i = THREAD; i < UNITS * 4 * quads_in(keys) && count > 0; i += THREADS) {
    ((local float*)own_queries)[i] =
        i / UNITS < keys.size ? queries[units[i % UNITS] * keys.size + i / UNITS] : 0;
  }
  for (int quad_id = THREAD; quad_id < quads_in(values); quad_id += THREADS) {
    for (int u = 0; u < count; ++u) parts[units[u] * unit_quads + quad_id] = 0;
  }
  int begin = begins[0], end = 0;
  for (int u = 0; u < count; ++u) {
    begin = min(begin, begins[u]);
    end = max(end, ends[u]);
  }
  SYNC();

  for (int start = (begin / PAGE_TOKENS + GRID_Z) * PAGE_TOKENS; start < end;
       start += p.parts * PAGE_TOKENS) {
    const int from = max(begin - start, 0), to = min(end - start, PAGE_TOKENS);
    for (int slot = from + THREAD; slot < to; slot += THREADS) {
      const int index = start + slot;
      int position = index + dropped;
      if (index < listed) {
        const int block = clamp((int)blocks[run * p.chosen + index / p.block_size], 0, whole - 1);
        position = block * p.block_size + index % p.block_size;
      }
      const int page = pages_of(ENTRIES, first_row, p.cache.page_table)[position / PAGE_TOKENS];
      places[slot] = page * PAGE_TOKENS + position % PAGE_TOKENS;
      global const uchar* head = HEAD_IN(page, GROUP_X);
      float8 sums = 0;
#pragma unroll 4
      for (int quad_id = 0; quad_id < quads_in(keys); ++quad_id) {
        const float4 k = load_stored(keys, head, true, position % PAGE_TOKENS, quad_id);
        local const float8* q = own_queries + 4 * quad_id;
        sums = k.w * q[3] + (k.z * q[2] + (k.y * q[1] + (k.x * q[0] + sums)));
      }
      sums *= p.scale;
      if (p.soft_cap > 0) sums = p.soft_cap * tanh(sums / p.soft_cap);
      const int8 is_hidden = (index < vload8(0, begins)) | (index >= vload8(0, ends));
      slot_scores[slot] = select(sums, (float8)(-INFINITY), is_hidden);
      for (int u = 0; u < count && distance_bias; ++u) {
        const int at = clamp(position - positions[u] + p.distances / 2, 0, p.distances - 1);
        scores[slot * UNITS + u] += distance_bias[units[u] % p.query_heads * p.distances + at];
      }
    }
    SYNC();
    if (THREAD < UNITS) {
      float largest = most[THREAD];
      for (int slot = from; slot < to; ++slot) {
        largest = fmax(largest, scores[slot * UNITS + THREAD]);
      }
      corrections[THREAD] = exp(most[THREAD] - largest);
      most[THREAD] = largest;
    }
    SYNC();
    for (int slot = from + THREAD; slot < to; slot += THREADS) {
      slot_scores[slot] = exp(slot_scores[slot] - vload8(0, most));
    }
    SYNC();
    if (THREAD < UNITS) {
      float total = totals[THREAD] * corrections[THREAD];
      for (int slot = from; slot < to; ++slot) total += scores[slot * UNITS + THREAD];
      totals[THREAD] = total;
    }
    for (int quad_id = THREAD; quad_id < quads_in(values); quad_id += THREADS) {
      float4 sums[UNITS];
#pragma unroll
      for (int u = 0; u < UNITS; ++u) sums[u] = 0;
#pragma unroll 4
      for (int slot = from; slot < to; ++slot) {
        const uint place = places[slot];
        global const uchar* head = HEAD_IN(place / PAGE_TOKENS, GROUP_X) + p.cache.key_bytes;
        const float4 v = load_stored(values, head, false, place % PAGE_TOKENS, quad_id);
#pragma unroll
        for (int u = 0; u < UNITS; ++u) sums[u] += scores[slot * UNITS + u] * v;
      }
#pragma unroll
      for (int u = 0; u < UNITS; ++u) {
        const int at = units[u] * unit_quads + quad_id;
        if (u < count) parts[at] = parts[at] * corrections[u] + sums[u];
      }
    }
    SYNC();
  }
  if (THREAD < count) {
    parts[(units[THREAD] + 1) * unit_quads - 1] = (float4)(most[THREAD], totals[THREAD], 0, 0);
  }
}

typedef struct {
  int row_set, width, value_size, parts, part_rows;
} Merge;

KERNEL merge_attention(RANGE(table), RANGE(parts), RANGE(sinks), RANGE(out), Merge p) {
  READ(parts); READ(sinks); WRITE(out);
  if (IS_IDLE) return;
  const int tail = 4 * ceil_div(p.value_size, 4);
  const int stride = p.part_rows * (p.width / p.value_size) * (tail + 4);
  parts += AT / p.value_size * (tail + 4);
  const float sink = sinks ? sinks[GRID_X / p.value_size] : -INFINITY;
  float most = sink;
  for (int i = 0; i < p.parts; ++i) most = fmax(most, parts[i * stride + tail]);
  float sum = 0, total = exp(sink - most);
  for (int i = 0; i < p.parts; ++i) {
    const float factor = exp(parts[i * stride + tail] - most);
    sum += factor * parts[i * stride + GRID_X % p.value_size];
    total += factor * parts[i * stride + tail + 1];
  }
  out[AT] = sum / total;
}
