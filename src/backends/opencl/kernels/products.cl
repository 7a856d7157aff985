// Products of floats with one piece of a weight. Grid y is a tile of input rows, which are called
// tokens here, and z is the matrix. What is done for each weight is compiled in, as FAMILY,
// LOW_BITS and HIGH_BITS. What is done once for a chunk is not, so that similar formats share a
// program.

#define STRIP_TOKENS 4
#define TILE_TOKENS 16
#define VECTOR_QUADS (LOW_BITS <= 4 ? 8 : 32 / LOW_BITS)

enum { ALONE, ADD_RESIDUAL, MULTIPLY_OUTPUT, CLAMP_AND_MULTIPLY_OUTPUT };

typedef struct {
  Format format;
  int row_set, columns, width;
  int first_matrix, matrices, first_row, rows;  // of the piece
  int heads, pairs_per_input;
  float inner_scale;
  int activation;
  float scale;
  int combine;
} Product;

#define PRODUCT_ARGUMENTS                                                             \
  RANGE(table), RANGE(weights), RANGE(in), RANGE(groups), RANGE(scales), RANGE(bias), \
      RANGE(residual), RANGE(out), Product p

typedef struct {
  int matrix, first, count;
} Tile;

INLINE Format known_format(Format f) {
  f.family = FAMILY;
  f.low_bits = LOW_BITS;
  f.high_bits = HIGH_BITS;
  return f;
}

// `groups` is what `group_experts` made, or null. A tile that has no work has no positive count.
INLINE Tile find_tile(Product p, global const Header* table, global const int* groups, int tokens) {
  Tile tile = {p.first_matrix + GRID_Z, 0, 0};
  if (!groups) {
    tile.first = GRID_Y * tokens;
    tile.count = min(tokens, table->rows[p.row_set] - tile.first);
  } else if (GRID_Y < groups[0]) {
    tile.first = groups[1 + 3 * GRID_Y];
    tile.matrix = groups[3 + 3 * GRID_Y];
    if ((uint)(tile.matrix - p.first_matrix) < (uint)p.matrices) {
      tile.count = groups[2 + 3 * GRID_Y];
    }
  }
  return tile;
}

// The last token stands in for those that the tile lacks.
INLINE int output_row(Product p, global const int* groups, Tile tile, int token) {
  const int index = tile.first + max(0, min(token, tile.count - 1));
  return groups ? groups[index] : index * p.heads + tile.matrix;
}

INLINE int input_start(Product p, global const int* groups, Tile tile, int token) {
  return output_row(p, groups, tile, token) / p.pairs_per_input * p.columns;
}

INLINE global const uint* find_strip(Product p, global const uint* weights, Tile tile, int row) {
  const int before = (tile.matrix - p.first_matrix) * ceil_div(p.rows, STRIP_ROWS);
  return weights + (before + row / STRIP_ROWS) * p.format.strip_words;
}

// Only rows of floats can end inside a chunk.
INLINE float4 load_inputs(global const float* row, int quad_id, int columns) {
  const int left = columns - 4 * quad_id;
  if (FAMILY <= BYTES || (columns % 4 == 0 && left > 0)) {
    return ((global const float4*)row)[quad_id];
  }
  row += 4 * quad_id;
  return (float4)(left > 0 ? row[0] : 0, left > 1 ? row[1] : 0, left > 2 ? row[2] : 0,
                  left > 3 ? row[3] : 0);
}

INLINE void finish(Product p, global const float* scales, global const float* bias,
                   global const float* residual, global float* out, int matrix, int out_row,
                   int row, float sum) {
  const int at = out_row * p.width + p.first_row + row;
  if (scales) sum *= scales[matrix];
  if (bias) sum += bias[matrix * p.width + p.first_row + row];
  sum = p.scale * activate(p.activation, sum * p.inner_scale);
  if (p.combine == ADD_RESIDUAL) sum += residual[at];
  if (p.combine == CLAMP_AND_MULTIPLY_OUTPUT) sum = within(sum, -CLAMPED_LIMIT, CLAMPED_LIMIT) + 1;
  out[at] = p.combine >= MULTIPLY_OUTPUT ? sum * out[at] : sum;
}

// For a few tokens. A workgroup takes one strip, and the threads of a row take turns at its chunks.
// A token's bits do not depend on the others in its tile.
KERNEL product_strip(PRODUCT_ARGUMENTS) {
  local float parts[STRIP_TOKENS][THREADS];
  OPEN(const uint, weights); READ(in); OPEN(const int, groups);
  READ(scales); READ(bias); READ(residual); WRITE(out);
  const Format f = known_format(p.format);
  const Tile tile = find_tile(p, TABLE, groups, STRIP_TOKENS);
  const uint chunks = tile.count > 0 ? f.chunks : 0;
  const int own = THREAD % STRIP_ROWS;
  const int row = GROUP_X * STRIP_ROWS + own;
  global const uint* strip = find_strip(p, weights, tile, row);
  int starts[STRIP_TOKENS];
  float4 sums[STRIP_TOKENS];
#pragma unroll
  for (int token = 0; token < STRIP_TOKENS; ++token) {
    starts[token] = input_start(p, groups, tile, token);
    sums[token] = 0;
  }
  for (uint index = THREAD / STRIP_ROWS; index < chunks; index += THREADS / STRIP_ROWS) {
    const Chunk chunk = load_chunk(f, strip, own, index);
#pragma unroll 1
    for (uint first = 0; first < 8; first += VECTOR_QUADS) {
      const uint4 low = load_vector(f, strip, own, index, first / VECTOR_QUADS);
      float4 quads[VECTOR_QUADS];
#pragma unroll
      for (uint i = 0; i < VECTOR_QUADS; ++i) quads[i] = unpack_quad(f, chunk, low, first + i);
#pragma unroll
      for (int token = 0; token < STRIP_TOKENS; ++token) {
        if (token >= tile.count) continue;
#pragma unroll
        for (uint i = 0; i < VECTOR_QUADS; ++i) {
          sums[token] +=
              quads[i] * load_inputs(in + starts[token], 8 * index + first + i, p.columns);
        }
      }
    }
  }
#pragma unroll
  for (int token = 0; token < STRIP_TOKENS; ++token) parts[token][THREAD] = sum_of(sums[token]);
  SYNC();
  for (int token = THREAD / STRIP_ROWS; token < tile.count; token += THREADS / STRIP_ROWS) {
    float sum = 0;
    for (int i = 0; i < THREADS; i += STRIP_ROWS) sum += parts[token][i + own];
    const int out_row = output_row(p, groups, tile, token);
    if (row < p.rows) finish(p, scales, bias, residual, out, tile.matrix, out_row, row, sum);
  }
}

// For many. A thread takes one row for all of a tile's tokens, which pass through local memory a
// chunk at a time.
KERNEL product_tile(PRODUCT_ARGUMENTS) {
  local float16 columns[CHUNK_COLUMNS];
  OPEN(const uint, weights); READ(in); OPEN(const int, groups);
  READ(scales); READ(bias); READ(residual); WRITE(out);
  const Format f = known_format(p.format);
  const Tile tile = find_tile(p, TABLE, groups, TILE_TOKENS);
  const uint chunks = tile.count > 0 ? f.chunks : 0;
  const int row = min(GRID_X, p.rows - 1);
  global const uint* strip = find_strip(p, weights, tile, row);
  const int start = input_start(p, groups, tile, THREAD % TILE_TOKENS);
  float16 sums = 0;
  for (uint index = 0; index < chunks; ++index) {
    for (int quad_id = THREAD / TILE_TOKENS; quad_id < 8; quad_id += THREADS / TILE_TOKENS) {
      const float4 x = load_inputs(in + start, 8 * index + quad_id, p.columns);
      local float* own = (local float*)(columns + 4 * quad_id) + THREAD % TILE_TOKENS;
      own[0] = x.x;
      own[TILE_TOKENS] = x.y;
      own[2 * TILE_TOKENS] = x.z;
      own[3 * TILE_TOKENS] = x.w;
    }
    SYNC();
    const Chunk chunk = load_chunk(f, strip, row % STRIP_ROWS, index);
    float16 part = 0;  // summing by chunk loses less to rounding
#pragma unroll 1
    for (uint first = 0; first < 8; first += VECTOR_QUADS) {
      const uint4 low = load_vector(f, strip, row % STRIP_ROWS, index, first / VECTOR_QUADS);
#pragma unroll
      for (uint i = 0; i < VECTOR_QUADS; ++i) {
        const float4 w = unpack_quad(f, chunk, low, first + i);
        local const float16* x = columns + 4 * (first + i);
        part = w.w * x[3] + (w.z * x[2] + (w.y * x[1] + (w.x * x[0] + part)));
      }
    }
    sums += part;
    SYNC();
  }
  float results[TILE_TOKENS];
  vstore16(sums, 0, results);
  for (int token = 0; token < tile.count && GRID_X < p.rows; ++token) {
    const int out_row = output_row(p, groups, tile, token);
    finish(p, scales, bias, residual, out, tile.matrix, out_row, row, results[token]);
  }
}
