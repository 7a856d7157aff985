// The pages of attention, and the kernel that rotates heads and stores them there.
//
// A head's part of a page has its keys and then its values. Each is a list of quads of channels, of
// 16, 8 or 4 bits a channel. Keys lie as [quad][slot] and values as [slot][quad], which is how
// neighbouring threads read them. Below 16 bits, halves follow as [block][slot]: the steps.

#define BLOCK_VALUES 32
#define LARGEST_STORED 65000.0f

typedef struct {
  int size, bits, is_brain_float;
} Stored;

typedef struct {
  Stored keys, values;
  int key_bytes, head_bytes;
  int page_table, heads;
  int first_head, shard_heads, bank_pages;
} Cache;

// A shard nearly always has one bank, and choosing among several would slow every load.
#ifdef SEVERAL_BANKS
#define BANK_RANGES                                                                   \
  RANGE(bank0), RANGE(bank1), RANGE(bank2), RANGE(bank3), RANGE(bank4), RANGE(bank5), \
      RANGE(bank6), RANGE(bank7)
#define OPEN_BANKS                                                                 \
  global uchar* banks[] = {START(bank0), START(bank1), START(bank2), START(bank3), \
                           START(bank4), START(bank5), START(bank6), START(bank7)}
#define HEAD_IN(page, head)           \
  (banks[(page) / p.cache.bank_pages] + \
   ((page) % p.cache.bank_pages * p.cache.shard_heads + (head)) * p.cache.head_bytes)
#else
#define BANK_RANGES RANGE(bank)
#define OPEN_BANKS OPEN(uchar, bank)
#define HEAD_IN(page, head) (bank + ((page) * p.cache.shard_heads + (head)) * p.cache.head_bytes)
#endif

INLINE int quads_in(Stored s) { return ceil_div(s.size, 4); }

INLINE int quad_index(Stored s, bool is_key, int slot, int quad_id) {
  return is_key ? quad_id * PAGE_TOKENS + slot : slot * quads_in(s) + quad_id;
}

// In halves from the first quad.
INLINE int step_index(Stored s, int slot, int quad_id) {
  return (quads_in(s) * s.bits / 4 + quad_id / (BLOCK_VALUES / 4)) * PAGE_TOKENS + slot;
}

INLINE float4 load_stored(Stored s, global const uchar* start, bool is_key, int slot, int quad_id) {
  const int index = quad_index(s, is_key, slot, quad_id);
  if (s.bits == 16) return vloada_half4(index, (global const half*)start);
  const uint word =
      s.bits == 8 ? ((global const uint*)start)[index] : ((global const ushort*)start)[index];
  const int4 levels = as_int4((uint4)(word) << as_uint4(32 - s.bits * (int4)(1, 2, 3, 4))) >>
                      (32 - s.bits);
  return convert_float4(levels) *
         vload_half(step_index(s, slot, quad_id), (global const half*)start);
}

// As `reference::round_for_cache`. A NaN has become a number here, unless the head `is_spoilt`.
INLINE void store_quad(Stored s, global uchar* start, bool is_key, int slot, int quad_id,
                       local const float* head, bool is_spoilt) {
  const int index = quad_index(s, is_key, slot, quad_id);
  float4 x = vload4(quad_id, head);
  if (s.bits == 16) {
    vstorea_half4_rte(is_spoilt ? (float4)(NAN) : x, index, (global half*)start);
    return;
  }
  const int first = 4 * quad_id / BLOCK_VALUES * BLOCK_VALUES;
  float lowest = 0, highest = 0;
  for (int i = first; i < min(first + BLOCK_VALUES, s.size); ++i) {
    lowest = fmin(lowest, head[i]);
    highest = fmax(highest, head[i]);
  }
  const float extreme = -lowest >= highest ? lowest : highest;
  const float step = s.bits == 8 ? fabs(extreme) / 127 : extreme / -8;
  const float top = s.bits == 8 ? 127 : 7;
  x = step == 0 ? (float4)(0) : clamp(rint(x / step), -1 - top, top);
  const int4 fields = (convert_int4(x) & ((1 << s.bits) - 1)) << s.bits * (int4)(0, 1, 2, 3);
  const uint word = fields.x | fields.y | fields.z | fields.w;
  if (s.bits == 8) ((global uint*)start)[index] = word;
  if (s.bits == 4) ((global ushort*)start)[index] = word;
  if (4 * quad_id == first) {
    vstore_half_rte(is_spoilt ? NAN : step, step_index(s, slot, quad_id), (global half*)start);
  }
}

INLINE float storable(Stored s, float x) {
  const uint bits = as_uint(x);
  if (s.is_brain_float) x = as_float((bits + 0x7FFFu + (bits >> 16 & 1)) & 0xFFFF0000u);
  return fmin(fmax(x, -LARGEST_STORED), LARGEST_STORED);
}

enum { QUERY, VALUE, KEY };

typedef struct {
  Cache cache;
  Normalizer query_norm, key_norm, value_norm;
  int query_heads;  // may be zero, for a later shard
  int pair_lists, pairs, is_adjacent, has_axes, lag;
  float scale, growth;
  int growth_period;
} Rope;

// A workgroup takes a head of the queries or else, in turn, the value and the key of a KV head. A
// NaN in either spoils the key. So values are finite, and a slot that is masked adds exact zeros.
KERNEL rope_store(RANGE(table), RANGE(queries), RANGE(keys), RANGE(values), RANGE(constants),
                  RANGE(out), BANK_RANGES, Rope p, local float* head) {
  local float terms[THREADS];
  READ(queries); READ(keys); READ(values); READ(constants); WRITE(out); OPEN_BANKS;
  const int row = GRID_Y < TABLE->rows[0] ? GRID_Y : 0;
  if (row != GRID_Y) p.cache.keys.size = p.cache.values.size = p.pairs = 0;
  const int position = POSITION(row);
  const int kv_head = GROUP_X - p.query_heads;
  const int number = kv_head < 0 ? row * p.query_heads + GROUP_X
                                 : row * p.cache.heads + p.cache.first_head + kv_head;
  int nans = 0;
  for (int part = kv_head < 0 ? QUERY : VALUE; part <= (kv_head < 0 ? QUERY : KEY); ++part) {
    const Stored s = part == VALUE ? p.cache.values : p.cache.keys;
    const Normalizer norm = part == QUERY ? p.query_norm : part == KEY ? p.key_norm : p.value_norm;
    global const float* in = part == QUERY ? queries : part == KEY ? keys : values;
    in += number * s.size;
    const float2 measured = measure(norm, in, s.size, terms);
    for (int i = THREAD; i < 4 * quads_in(s); i += THREADS) {
      head[i] = i < s.size ? normalized(norm, constants, measured, in[i], i) : 0;
    }
    SYNC();
    for (int i = THREAD; i < p.pairs && part != VALUE; i += THREADS) {
      global const float* lists = constants + p.pair_lists + i;
      const int steps = p.has_axes ? ENTRIES[row].coordinates[(int)lists[2 * p.pairs]] : position;
      const float angle = max(0, steps - p.lag) * lists[ENTRIES[row].is_long * p.pairs];
      const float2 turn = p.scale * (float2)(cos(angle), sin(angle));
      const int first = p.is_adjacent ? 2 * i : i;
      const int second = first + (p.is_adjacent ? 1 : p.pairs);
      const float2 x = (float2)(head[first], head[second]);
      head[first] = x.x * turn.x - x.y * turn.y;
      head[second] = x.x * turn.y + x.y * turn.x;
    }
    SYNC();
    const float growth = p.growth == 0 ? 1 : 1 + p.growth * log(1.0f + position / p.growth_period);
    for (int i = THREAD; i < s.size; i += THREADS) {
      if (part == QUERY) out[number * s.size + i] = growth * head[i];
      nans += isnan(head[i]);
      head[i] = storable(s, head[i]);
    }
    const bool is_spoilt = group_sum(terms, nans) > 0 && part == KEY;
    for (int quad_id = THREAD; quad_id < quads_in(s) && part != QUERY; quad_id += THREADS) {
      const int page = pages_of(ENTRIES, row, p.cache.page_table)[position / PAGE_TOKENS];
      store_quad(s, HEAD_IN(page, kv_head) + (part == KEY ? 0 : p.cache.key_bytes), part == KEY,
                 position % PAGE_TOKENS, quad_id, head, is_spoilt);
    }
  }
}
