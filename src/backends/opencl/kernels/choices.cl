// Choosing the best of many numbers: blocks to attend to, and logits. Both find the least that is
// taken one bit at a time.

typedef struct {
  int page_table, key_size, block_size, heads;
  int first_row, row_blocks;  // of the pass's scores
  int chosen;
} Blocks;

// A page has its keys as [channel][block].
INLINE int find_block(Blocks p, global const Entry* entries, int row, int block) {
  const int in_page = PAGE_TOKENS / p.block_size;
  return pages_of(entries, row, p.page_table)[block / in_page] * in_page * p.key_size +
         block % in_page;
}

KERNEL store_block_keys(RANGE(table), RANGE(in), RANGE(keys), Blocks p) {
  READ(in); WRITE(keys);
  if (GRID_Y >= TABLE->rows[0] || GRID_X >= p.key_size) return;
  if ((POSITION(GRID_Y) + 1) % p.block_size != 0) return;
  const int start = find_block(p, ENTRIES, GRID_Y, POSITION(GRID_Y) / p.block_size);
  keys[start + GRID_X * (PAGE_TOKENS / p.block_size)] = in[GRID_Y * p.key_size + GRID_X];
}

// A thread takes one block.
KERNEL score_blocks(RANGE(table), RANGE(queries), RANGE(keys), RANGE(scores), Blocks p) {
  READ(queries); READ(keys); WRITE(scores);
  const int row = p.first_row + GRID_Y;
  if (row >= TABLE->rows[0] || GRID_X >= (POSITION(row) + 1) / p.block_size) return;
  keys += find_block(p, ENTRIES, row, GRID_X);
  const int in_page = PAGE_TOKENS / p.block_size;
  float score = 0;
  for (int head = row * p.heads; head < (row + 1) * p.heads; ++head) {
    float sum = 0;
    for (int i = 0; i < p.key_size; ++i) sum += queries[head * p.key_size + i] * keys[i * in_page];
    if (sum > 0) score += sum;
  }
  scores[GRID_Y * p.row_blocks + GRID_X] = score;
}

// A workgroup takes a row. No score is negative, so their bits have their order.
KERNEL choose_blocks(RANGE(table), RANGE(scores), RANGE(out), Blocks p) {
  local float terms[THREADS];
  local int2 counts[THREADS];  // of a stretch: the scores above the least, and those equal to it
  OPEN(const uint, scores); WRITE(out);
  const int row = p.first_row + GRID_Y;
  if (row >= TABLE->rows[0]) p.chosen = 0;
  scores += GRID_Y * p.row_blocks;
  out += row * p.chosen;
  const int whole = p.chosen > 0 ? (POSITION(row) + 1) / p.block_size : 0;
  const int blocks = whole > p.chosen ? whole : 0;  // to choose among
  for (int i = THREAD; i < p.chosen && blocks == 0; i += THREADS) out[i] = i;
  uint least = 0;
  for (uint bit = 1u << 30; bit > 0; bit >>= 1) {
    int reaching = 0;
    for (int i = THREAD; i < blocks; i += THREADS) reaching += scores[i] >= (least | bit);
    if (group_sum(terms, reaching) >= p.chosen) least |= bit;
  }
  const int begin = THREAD * ceil_div(blocks, THREADS);
  const int end = min(blocks, begin + ceil_div(blocks, THREADS));
  int2 own = 0;
  for (int i = begin; i < end; ++i) own += (int2)(scores[i] > least, scores[i] == least);
  counts[THREAD] = own;
  SYNC();
  int2 before = 0;
  int ties = p.chosen;  // to take
  for (int i = 0; i < THREADS; ++i) {
    if (i < THREAD) before += counts[i];
    ties -= counts[i].x;
  }
  int place = before.x + min(before.y, ties);
  ties -= before.y;
  for (int i = begin; i < end; ++i) {
    if (scores[i] > least || (scores[i] == least && ties-- > 0)) out[place++] = i;
  }
}

#define SHARES 512

typedef struct {
  int width, wanted;
} Best;

// An integer in the logits' order, in which the two zeros are equal, and a NaN is on top.
INLINE uint order_of(uint bits) {
  if ((bits & 0x7FFFFFFFu) > 0x7F800000u) return UINT_MAX;
  return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

// A workgroup takes a row, and writes a `BestLogits`. The row is dealt into shares. The `wanted`-th
// of their largest is a threshold that at least so many logits reach, and seldom many more.
KERNEL best_logits(RANGE(table), RANGE(logits), RANGE(best), Best p) {
  local float terms[THREADS];
  local uint largest[SHARES];  // each is one thread's own
  local int count;
  OPEN(const uint, logits); OPEN(uint, best);
  if (GRID_Y >= TABLE->rows[2]) p.width = 0;
  const int room = 2 * p.wanted;
  logits += GRID_Y * p.width;
  best += GRID_Y * (1 + 2 * room);
  if (THREAD == 0) count = 0;
  for (int share = THREAD; share < SHARES; share += THREADS) {
    uint most = 0;
#pragma unroll 8
    for (int token = share; token < p.width; token += SHARES) {
      most = max(most, order_of(logits[token]));
    }
    largest[share] = most;
  }
  uint least = 0;
  for (uint bit = 1u << 31; bit > 0; bit >>= 1) {
    int reaching = 0;
    for (int i = THREAD; i < SHARES; i += THREADS) reaching += largest[i] >= (least | bit);
    if (group_sum(terms, reaching) >= p.wanted) least |= bit;
  }
  for (int share = THREAD; share < SHARES; share += THREADS) {
    // A NaN overfills the room, like too many ties.
    if (largest[share] == UINT_MAX) atomic_add(&count, room + 1);
    for (int token = share; token < p.width && largest[share] >= least; token += SHARES) {
      if (order_of(logits[token]) < least) continue;
      const int place = atomic_inc(&count);
      if (place < room) vstore2((uint2)(token, logits[token]), place, best + 1);
    }
  }
  SYNC();
  if (THREAD == 0 && p.width > 0) best[0] = count > room ? 0 : count;
}
