// The delta rule and Mamba-2. The columns of a head's state, one for each value channel, are
// independent. A workgroup takes `kColumns` (grid x) of one head (grid y) through the rows of one
// sequence (grid z). A thread keeps one slice of one column in registers all the way, so the state
// is read once and written only where a snapshot is wanted, which may be over the one that was read.
//
// Rows come through shared memory a block at a time. A row's arithmetic does not depend on its place
// in a block, so the bits do not depend on how rows are divided into steps.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"

layout(constant_id = 0) const bool kDelta = true;
layout(constant_id = 1) const uint kKeySize = 128;
layout(constant_id = 2) const uint kValueSize = 128;
layout(constant_id = 3) const uint kThreads = 128;
layout(constant_id = 4) const uint kColumns = 32;
layout(constant_id = 5) const uint kOwnQuads = 8;  // of key channels, in a slice
layout(constant_id = 6) const uint kBlockRows = 8;
layout(local_size_x_id = 3) in;

layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) readonly buffer Steps { float steps[]; };
layout(binding = 3) readonly buffer Strengths { float strengths[]; };
layout(binding = 4) readonly buffer Constants { float constants[]; };
layout(binding = 5) writeonly buffer Outputs { float outputs[]; };
layout(binding = 6) buffer Snapshots { float snapshots[]; };  // [page][head][key][value]

PARAMETERS(
  uint width; uint first_query; uint first_key; uint first_value;  // of a row of the input
  uint heads; uint key_heads; bool take_turns;
  uint first_head; uint bank_heads;          // those that `snapshots` holds
  uint step_bias; uint rates; uint skips;    // where they start in `constants`
  float epsilon;
);

const uint kSlices = kThreads / kColumns;
const uint kQuads = kSlices * kOwnQuads;
const uint kLanes = 8;  // threads that load one key or query, each with a sum of squares

// Vector `2 * r` is the key of the block's row `r`, and the next is its query. Zeros fill them up.
shared vec4 vectors[2 * kBlockRows * kQuads];
shared float squares[2 * kBlockRows * kLanes];
shared float values[kBlockRows * kColumns];
shared vec2 factors[kBlockRows];  // of the state, and of the update
shared uint saved_pages[kBlockRows];
// Each thread's part of S'k and of S'q. Rows take turns with the halves of the first, so one barrier
// a row is enough.
shared float recalled[2 * kThreads];
shared float results[kBlockRows * kThreads];

vec4 state[kOwnQuads];

uint head() { return first_head + GROUP.y; }
uint channel_of(uint item) { return GROUP.x * kColumns + item % kColumns; }
uint own_quad(uint q) { return THREAD / kColumns * kOwnQuads + q; }
bool is_key_channel(uint i) { return 4 * kQuads == kKeySize || i < kKeySize; }

uint column_start(uint page) {
  return (page * bank_heads + GROUP.y) * kKeySize * kValueSize + channel_of(THREAD);
}

void load_state(uint page) {
  [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) state[q] = vec4(0);
  if (page == kAbsent || channel_of(THREAD) >= kValueSize) return;
  [[unroll]] for (uint i = 0; i < 4 * kOwnQuads; ++i) {
    uint key = 4 * own_quad(0) + i;
    if (is_key_channel(key)) state[i / 4][i % 4] = snapshots[column_start(page) + key * kValueSize];
  }
}

void save_state(uint page) {
  if (page == kAbsent || channel_of(THREAD) >= kValueSize) return;
  [[unroll]] for (uint i = 0; i < 4 * kOwnQuads; ++i) {
    uint key = 4 * own_quad(0) + i;
    if (is_key_channel(key)) snapshots[column_start(page) + key * kValueSize] = state[i / 4][i % 4];
  }
}

// A GPU's logarithm is coarse near one, so ln(1 + e) is the series of 2 artanh(e / (2 + e)).
float softplus(float x) {
  precise float e = exp(-abs(x));
  precise float z = e / (2 + e);
  precise float series = 0;
  [[unroll]] for (int n = 15; n > 0; n -= 2) series = fma(series, z * z, 2.0 / n);
  precise float result = fma(series, z, max(x, 0));
  return result;
}

void load_block(uint first_row, uint rows) {
  uint key_head = take_turns ? head() % key_heads : head() / (heads / key_heads);
  for (uint item = THREAD; item < 2 * rows * kLanes; item += kThreads) {
    uint vector = item / kLanes;
    uint start = (first_row + vector / 2) * width + (vector % 2 == 0 ? first_key : first_query) +
                 key_head * kKeySize;
    float sum = 0;
    for (uint first = 0; first < kQuads; first += kLanes) {
      uint quad = first + item % kLanes;
      if (kQuads % kLanes != 0 && quad >= kQuads) break;
      vec4 x;
      [[unroll]] for (uint c = 0; c < 4; ++c) {
        x[c] = is_key_channel(4 * quad + c) ? inputs[start + 4 * quad + c] : 0;
      }
      vectors[vector * kQuads + quad] = x;
      sum = add_products(sum, x, x);
    }
    if (kDelta) squares[item] = sum;
  }
  for (uint item = THREAD; item < rows * kColumns; item += kThreads) {
    uint start = (first_row + item / kColumns) * width + first_value + head() * kValueSize;
    values[item] = inputs[start + min(channel_of(item), kValueSize - 1)];
  }
  if (THREAD < rows) {
    uint at = (first_row + THREAD) * heads + head();
    precise float raw = steps[at] + constants[step_bias + head()];
    float step = softplus(raw);
    precise float exponent = constants[rates + head()] * step;
    factors[THREAD] = vec2(exp(exponent), kDelta ? sigmoid(strengths[at]) : step);
    saved_pages[THREAD] = entries[first_row + THREAD].saved_snapshot;
  }
}

float inverse_length(uint vector) {
  precise float sum = epsilon;
  [[unroll]] for (uint i = 0; i < kLanes; ++i) sum += squares[vector * kLanes + i];
  return inversesqrt(sum);
}

// Four running sums keep the chain of dependent operations short.
float slice_product(uint vector) {
  precise vec4 sums = vec4(0);
  [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) {
    sums = fma(state[q], vectors[vector * kQuads + own_quad(q)], sums);
  }
  precise float result = (sums.x + sums.y) + (sums.z + sums.w);
  return result;
}

void advance(uint r) {
  vec4 key[kOwnQuads];
  [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) key[q] = vectors[2 * r * kQuads + own_quad(q)];
  vec2 factor = factors[r];
  precise float update = values[r * kColumns + THREAD % kColumns];
  if (kDelta) {
    float key_scale = inverse_length(2 * r);
    recalled[r % 2 * kThreads + THREAD] = slice_product(2 * r);
    barrier();
    precise float sum = 0;
    [[unroll]] for (uint slice = 0; slice < kSlices; ++slice) {
      sum += recalled[r % 2 * kThreads + slice * kColumns + THREAD % kColumns];
    }
    update = (update - sum * (factor.x * key_scale)) * key_scale;
  }
  update *= factor.y;
  [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) {
    precise vec4 decayed = state[q] * factor.x;
    state[q] = fma(key[q], vec4(update), decayed);
  }
  results[r * kThreads + THREAD] = slice_product(2 * r + 1);
}

void write_block(uint first_row, uint rows) {
  for (uint item = THREAD; item < rows * kColumns; item += kThreads) {
    uint r = item / kColumns;
    precise float sum = kDelta ? 0 : constants[skips + head()] * values[item];
    [[unroll]] for (uint slice = 0; slice < kSlices; ++slice) {
      sum += results[r * kThreads + slice * kColumns + item % kColumns];
    }
    if (kDelta) sum *= inverse_length(2 * r + 1) * inversesqrt(float(kKeySize));
    uint start = ((first_row + r) * heads + head()) * kValueSize;
    if (channel_of(item) < kValueSize) outputs[start + channel_of(item)] = sum;
  }
}

void main() {
  if (GROUP.z >= live_sequences) return;
  uint begin = entries[GROUP.z].sequence_first_row;
  uint end = begin + entries[GROUP.z].sequence_rows;
  load_state(entries[GROUP.z].sequence_snapshot);
  for (uint first = begin; first < end; first += kBlockRows) {
    uint rows = min(kBlockRows, end - first);
    load_block(first, rows);
    barrier();
    [[dont_unroll]] for (uint r = 0; r < rows; ++r) {
      advance(r);
      save_state(saved_pages[r]);
    }
    barrier();
    write_block(first, rows);
    barrier();
  }
}
