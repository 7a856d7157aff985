// Recurrent layers. Grid z is the sequence, and a thread takes one channel through all its rows. No
// other thread touches that channel in any snapshot.

#define MOST_TAPS 16

typedef struct {
  int width, taps, activation;
} Convolution;

KERNEL convolution(RANGE(table), RANGE(in), RANGE(taps), RANGE(bias), RANGE(out), RANGE(pages),
                   Convolution p) {
  READ(in); READ(taps); READ(bias); WRITE(out); WRITE(pages);
  if (GRID_Z >= TABLE->sequences || GRID_X >= p.width) return;
  const int first_row = ENTRIES[GRID_Z].sequence_first_row;
  const int from = ENTRIES[GRID_Z].sequence_snapshot;
  const int kept = p.taps - 1;
  float window[MOST_TAPS];
  for (int i = 0; i < kept; ++i) {
    window[i] = from == NO_PAGE ? 0 : pages[(from * kept + i) * p.width + GRID_X];
  }
  for (int row = first_row; row < first_row + ENTRIES[GRID_Z].sequence_rows; ++row) {
    window[kept] = in[row * p.width + GRID_X];
    float sum = bias ? bias[GRID_X] : 0;
    for (int i = 0; i < p.taps; ++i) sum += taps[i * p.width + GRID_X] * window[i];
    out[row * p.width + GRID_X] = activate(p.activation, sum);
    const int saved = ENTRIES[row].saved_snapshot;
    for (int i = 0; i < kept; ++i) {
      window[i] = window[i + 1];
      if (saved != NO_PAGE) pages[(saved * kept + i) * p.width + GRID_X] = window[i];
    }
  }
}

typedef struct {
  int width, queries, keys, values;  // of the input, and where its parts start
  int key_size, value_size, heads, key_heads, take_turns;
  int first_head, shard_heads;
  float epsilon;
} Scan;

// Grid y is the head. The delta rule has `strengths`, and Mamba has `skips`. Between rows the state
// lies in the page that it will end in.
KERNEL scan(RANGE(table), RANGE(in), RANGE(steps), RANGE(strengths), RANGE(step_bias), RANGE(rates),
            RANGE(skips), RANGE(out), RANGE(pages), Scan p) {
  READ(in); READ(steps); READ(strengths); READ(step_bias); READ(rates); READ(skips);
  WRITE(out); WRITE(pages);
  if (GRID_Z >= TABLE->sequences || GRID_X >= p.value_size) return;
  const int head = p.first_head + GRID_Y;
  const int key_head = p.take_turns ? head % p.key_heads : head / (p.heads / p.key_heads);
  const int page_floats = p.shard_heads * p.key_size * p.value_size;
  pages += GRID_Y * p.key_size * p.value_size + GRID_X;
#define CELL(page, i) pages[(page) * page_floats + (i) * p.value_size]
  const int first_row = ENTRIES[GRID_Z].sequence_first_row;
  const int end_row = first_row + ENTRIES[GRID_Z].sequence_rows;
  const int to = ENTRIES[end_row - 1].saved_snapshot;
  int from = ENTRIES[GRID_Z].sequence_snapshot;
  for (int row = first_row; row < end_row; ++row, from = to) {
    global const float* query = in + row * p.width + p.queries + key_head * p.key_size;
    global const float* key = in + row * p.width + p.keys + key_head * p.key_size;
    const float value = in[row * p.width + p.values + head * p.value_size + GRID_X];
    const float raw = steps[row * p.heads + head] + step_bias[head];
    const float step = fmax(raw, 0) + log1p(exp(-fabs(raw)));
    const float decay = exp(rates[head] * step);
    float update = step * value;
    float query_scale = 1;
    if (strengths) {
      float recalled = 0, key_squares = 0, query_squares = 0;
      for (int i = 0; i < p.key_size; ++i) {
        if (from != NO_PAGE) recalled += CELL(from, i) * key[i];
        key_squares += key[i] * key[i];
        query_squares += query[i] * query[i];
      }
      const float key_scale = rsqrt(key_squares + p.epsilon);
      query_scale = rsqrt((query_squares + p.epsilon) * p.key_size);
      update = key_scale * sigmoid(strengths[row * p.heads + head]) *
               (value - decay * key_scale * recalled);
    }
    const int saved = ENTRIES[row].saved_snapshot;
    float result = 0;
    for (int i = 0; i < p.key_size; ++i) {
      const float cell = decay * (from == NO_PAGE ? 0 : CELL(from, i)) + key[i] * update;
      CELL(to, i) = cell;
      if (saved != NO_PAGE && saved != to) CELL(saved, i) = cell;
      result += cell * query[i];
    }
    out[(row * p.heads + head) * p.value_size + GRID_X] =
        result * query_scale + (strengths ? 0 : skips[head] * value);
  }
}
