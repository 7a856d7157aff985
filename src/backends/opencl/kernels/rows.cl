// Operations that take each row alone, and have no sum but that of a norm.

// Gain and bias say where they start among the constants, or are ABSENT.
typedef struct {
  int gain, bias, centres;
  float epsilon;
} Normalizer;

// The mean to take away, and the factor to follow. The whole workgroup calls it.
INLINE float2 measure(Normalizer norm, global const float* x, int size, local float* terms) {
  float sum = 0;
  for (int i = THREAD; i < size && norm.centres; i += THREADS) sum += x[i];
  const float mean = group_sum(terms, sum) / size;
  sum = 0;
  for (int i = THREAD; i < size; i += THREADS) sum += (x[i] - mean) * (x[i] - mean);
  return (float2)(mean, rsqrt(group_sum(terms, sum) / size + norm.epsilon));
}

INLINE float normalized(Normalizer norm, global const float* constants, float2 measured, float x,
                        int channel) {
  if (norm.gain == ABSENT) return x;
  x = (x - measured.x) * measured.y * constants[norm.gain + channel];
  return norm.bias == ABSENT ? x : x + constants[norm.bias + channel];
}

typedef struct {
  int row_set, width, size;
  Normalizer normalizer;
  float scale;
} Norm;

// A workgroup takes one part of a row, which has `size` channels.
KERNEL norm(RANGE(table), RANGE(in), RANGE(constants), RANGE(residual), RANGE(out), Norm p) {
  local float terms[THREADS];
  READ(in); READ(constants); READ(residual); WRITE(out);
  if (GRID_Y >= TABLE->rows[p.row_set]) p.size = 0;
  const int first = GROUP_X * p.size;
  const float2 measured = measure(p.normalizer, in + GRID_Y * p.width + first, p.size, terms);
  for (int channel = first + THREAD; channel < first + p.size; channel += THREADS) {
    const int at = GRID_Y * p.width + channel;
    const float x = normalized(p.normalizer, constants, measured, in[at], channel);
    out[at] = p.scale * (residual ? x + residual[at] : x);
  }
}

// The parameters of the kernels below start with the row set and the width of their output.
#define IS_IDLE (GRID_Y >= TABLE->rows[p.row_set] || GRID_X >= p.width)
#define AT (GRID_Y * p.width + GRID_X)

typedef struct {
  int row_set, width;
  int index;            // into `Entry.indices`; the tables after the tokens' add to the output
  int first_row, rows;  // of the piece
  float scale;
  Format format;
} Embed;

KERNEL embed(RANGE(table), RANGE(weights), RANGE(out), Embed p) {
  OPEN(const uint, weights); WRITE(out);
  if (IS_IDLE) return;
  const uint row = ENTRIES[GRID_Y].indices[p.index] - p.first_row;
  if (row >= (uint)p.rows) return;
  const Format f = p.format;
  global const uint* strip = weights + row / STRIP_ROWS * f.strip_words;
  const uint chunk = GRID_X / CHUNK_COLUMNS;
  const uint quad_id = GRID_X % CHUNK_COLUMNS / 4;
  const uint4 low = load_vector(f, strip, row % STRIP_ROWS, chunk, quad_id / vector_quads(f));
  const float4 four = unpack_quad(f, load_chunk(f, strip, row % STRIP_ROWS, chunk), low, quad_id);
  const float2 two = GRID_X % 4 < 2 ? four.xy : four.zw;
  out[AT] = p.scale * (GRID_X % 2 == 0 ? two.x : two.y) + (p.index > 0 ? out[AT] : 0);
}

typedef struct {
  int row_set, width, gates, first, activation;
} Gate;

KERNEL gate(RANGE(table), RANGE(in), RANGE(gates), RANGE(residual), RANGE(out), Gate p) {
  READ(in); READ(gates); READ(residual); WRITE(out);
  if (IS_IDLE) return;
  const float own = gates[GRID_Y * p.gates + (p.gates == 1 ? 0 : p.first + GRID_X)];
  out[AT] = in[AT] * activate(p.activation, own) + (residual ? residual[AT] : 0);
}

typedef struct {
  int row_set, width;
  float least, most;
} Clamp;

KERNEL clamp_rows(RANGE(table), RANGE(in), RANGE(out), Clamp p) {
  READ(in); WRITE(out);
  if (!IS_IDLE) out[AT] = within(in[AT], p.least, p.most);
}

typedef struct {
  int row_set, width, adds;
} Overlay;

KERNEL overlay(RANGE(table), RANGE(in), RANGE(pictures), RANGE(out), Overlay p) {
  READ(in); READ(pictures); WRITE(out);
  if (IS_IDLE) return;
  const bool is_text = ENTRIES[GRID_Y].span_begin == ENTRIES[GRID_Y].span_end;
  out[AT] = is_text ? in[AT] : p.adds ? in[AT] + pictures[AT] : pictures[AT];
}

typedef struct {
  int row_set, width, left, right;  // the last two are of one head
} Join;

KERNEL join(RANGE(table), RANGE(left), RANGE(right), RANGE(out), Join p) {
  READ(left); READ(right); WRITE(out);
  if (IS_IDLE) return;
  const int head = AT / (p.left + p.right);  // among those of all rows
  const int channel = AT % (p.left + p.right);
  out[AT] = channel < p.left ? left[head * p.left + channel]
                             : right[head * p.right + channel - p.left];
}

typedef struct {
  int row_set, width, streams, takes_roots;
} Streams;

KERNEL read_streams(RANGE(table), RANGE(in), RANGE(gates), RANGE(out), Streams p) {
  READ(in); READ(gates); WRITE(out);
  if (IS_IDLE) return;
  float sum = 0;
  for (int stream = 0; stream < p.streams; ++stream) {
    const int at = (GRID_Y * p.streams + stream) * p.width + GRID_X;
    sum += in[at] * sigmoid(gates[at]);
  }
  out[AT] = sum;
}

KERNEL write_streams(RANGE(table), RANGE(in), RANGE(gates), RANGE(residual), RANGE(out),
                     Streams p) {
  READ(in); READ(gates); READ(residual); WRITE(out);
  if (IS_IDLE) return;
  const int size = p.width / p.streams;
  float own = gates[AT / size];
  if (p.takes_roots) own = copysign(sqrt(fabs(own)), own);
  out[AT] = in[GRID_Y * size + GRID_X % size] * sigmoid(own) + (residual ? residual[AT] : 0);
}

typedef struct {
  int row_set, width;
  int first_row, rows;  // of the slab that is read
} Gather;

KERNEL gather(RANGE(table), RANGE(in), RANGE(out), Gather p) {
  READ(in); WRITE(out);
  if (IS_IDLE) return;
  const int row = ENTRIES[GRID_Y].selections[p.row_set - 1] - p.first_row;
  if (row >= 0 && row < p.rows) out[AT] = in[row * p.width + GRID_X];
}
