// A product for many tokens. A workgroup takes 64 rows by `kTokens` (32 or 64), and unpacks a chunk
// of each into shared memory once. A thread has four rows by an eighth of the tokens.

#version 460
#extension GL_GOOGLE_include_directive : require
#ifdef INTEGER
#extension GL_EXT_spirv_intrinsics : require
#endif
#include "common.glsl"
#include "product.glsl"
#include "blocks.glsl"

layout(local_size_x = 128) in;

const uint kChannels = 64;
const uint kOwnTokens = kTokens / 8;

shared uvec4 weight_tile[kBlockVectors * kChannels];
shared uvec4 input_tile[kBlockVectors * kTokens];

void main() {
  Tile tile = find_tile();
  if (tile.rows == 0) return;
  load_level_table();
  uint lane = THREAD % 16;
  uint first_token = THREAD / 16 * kOwnTokens;
  uint fetched_row = input_row(tile, THREAD % kChannels);
  vec4 sums[kOwnTokens];
  [[unroll]] for (uint t = 0; t < kOwnTokens; ++t) sums[t] = vec4(0);

  for (uint chunk = 0; chunk < chunk_count(); ++chunk) {
    if (THREAD < kChannels) {
      Chunk loaded = load_weights(tile, GROUP.x * kChannels + THREAD, chunk);
      vec4 factors = chunk_factors(loaded);
      [[unroll]] for (uint i = 0; i < kBlockVectors; ++i) {
        weight_tile[i * kChannels + THREAD] = weight_vector(loaded, factors, i);
      }
    } else if (THREAD - kChannels < kTokens) {
      [[unroll]] for (uint i = 0; i < kBlockVectors; ++i) {
        input_tile[i * kTokens + THREAD - kChannels] = input_vector(fetched_row, chunk, i);
      }
    }
    barrier();
#ifdef INTEGER
    uvec4 w[4][kBlockVectors];
    [[unroll]] for (uint c = 0; c < 4; ++c) {
      [[unroll]] for (uint i = 0; i < kBlockVectors; ++i) {
        w[c][i] = weight_tile[i * kChannels + c * 16 + lane];
      }
    }
    [[unroll]] for (uint t = 0; t < kOwnTokens; ++t) {
      uvec4 x[kBlockVectors];
      [[unroll]] for (uint i = 0; i < kBlockVectors; ++i) {
        x[i] = input_tile[i * kTokens + first_token + t];
      }
      [[unroll]] for (uint c = 0; c < 4; ++c) sums[t][c] = add_block(sums[t][c], w[c], x);
    }
#else
    // Four whole blocks of floats would not fit in registers.
    [[dont_unroll]] for (uint i = 0; i < kBlockVectors; ++i) {
      vec4 w[4];
      [[unroll]] for (uint c = 0; c < 4; ++c) {
        w[c] = uintBitsToFloat(weight_tile[i * kChannels + c * 16 + lane]);
      }
      [[unroll]] for (uint t = 0; t < kOwnTokens; ++t) {
        vec4 x = uintBitsToFloat(input_tile[i * kTokens + first_token + t]);
        [[unroll]] for (uint c = 0; c < 4; ++c) sums[t][c] = add_products(sums[t][c], w[c], x);
      }
    }
#endif
    barrier();
  }

  // Selecting, where indexing would do, keeps the sums in registers with one copy of `finish`.
  [[dont_unroll]] for (uint item = 0; item < 4 * kOwnTokens; ++item) {
    vec4 four = sums[0];
    [[unroll]] for (uint t = 1; t < kOwnTokens; ++t) four = item / 4 == t ? sums[t] : four;
    uint channel = GROUP.x * kChannels + item % 4 * 16 + lane;
    finish(tile, first_token + item / 4, channel, four[item % 4]);
  }
}
