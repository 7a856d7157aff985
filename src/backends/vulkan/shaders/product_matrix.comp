// A product for many tokens on cooperative matrices, in halves with float sums. Eight subgroups,
// two along the tokens by four along the weight's rows, take two chunks a step, and fetch the next
// step's while they multiply. The inputs come from prepare_halves.comp.
//
// It is written for the NV extension, which older compilers know too; `use_khr_matrices` turns it
// into the KHR one, and tells the operands apart by `kM`.

#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_NV_cooperative_matrix : require
#pragma use_vulkan_memory_model
#include "common.glsl"
#include "product.glsl"

layout(constant_id = 18) const uint kThreads = 256;
layout(constant_id = 19) const uint kM = 16;
layout(constant_id = 20) const uint kN = 16;
layout(constant_id = 21) const uint kK = 16;
layout(local_size_x_id = 18) in;

#define InputMatrix fcoopmatNV<16, gl_ScopeSubgroup, kM, kK>
#define WeightMatrix fcoopmatNV<16, gl_ScopeSubgroup, kK, kN>
#define SumMatrix fcoopmatNV<32, gl_ScopeSubgroup, kM, kN>

const uint kChannels = 8 * kN;
const uint kTokenMatrices = kTokens / (2 * kM);  // of one subgroup
const uint kSums = 2 * kTokenMatrices;
// A row's 64 halves, and one vector more to spread the rows over the memory's banks.
const uint kStride = 9;
const uint kWeightLoads = (2 * kChannels + kThreads - 1) / kThreads;
const uint kInputLoads = (8 * kTokens + kThreads - 1) / kThreads;

// The weights' rows and then the tokens'; at the end, one matrix of sums for each subgroup.
shared uvec4 rows[(kChannels + kTokens) * kStride];

Chunk next_weights[kWeightLoads];
uvec4 next_inputs[kInputLoads];
uint input_starts[kInputLoads];

uint step_count() { return (columns + 63) / 64; }
uint input_start(Tile tile, uint token) { return input_row(tile, token) * (8 * step_count() + 1); }

void fetch(Tile tile, uint step) {
  [[unroll]] for (uint k = 0; k < kWeightLoads; ++k) {
    uint item = THREAD + k * kThreads;
    // A chunk beyond the last repeats it, and meets zeros.
    uint chunk = min(2 * step + item / kChannels, chunk_count() - 1);
    next_weights[k] = load_weights(tile, GROUP.x * kChannels + item % kChannels, chunk);
  }
  [[unroll]] for (uint k = 0; k < kInputLoads; ++k) {
    next_inputs[k] = inputs4[input_starts[k] + 1 + 8 * step + THREAD % 8];
  }
}

void share() {
  [[unroll]] for (uint k = 0; k < kWeightLoads; ++k) {
    uint item = THREAD + k * kThreads;
    vec4 factors = chunk_factors(next_weights[k]);
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      uvec4 halves = kFamily == kHalves
                         ? next_weights[k].low[i]
                         : uvec4(pack_halves(quad_weights(next_weights[k], factors, 2 * i)),
                                 pack_halves(quad_weights(next_weights[k], factors, 2 * i + 1)));
      uint at = item % kChannels * kStride + item / kChannels * 4 + i;
      if (item < 2 * kChannels) rows[at] = halves;
    }
  }
  [[unroll]] for (uint k = 0; k < kInputLoads; ++k) {
    uint token = (THREAD + k * kThreads) / 8;
    if (token < kTokens) rows[(kChannels + token) * kStride + THREAD % 8] = next_inputs[k];
  }
}

void main() {
  Tile tile = find_tile();
  if (tile.rows == 0) return;
  load_level_table();
  uint own_channel = gl_SubgroupID % 4 * 2 * kN;
  uint own_token = gl_SubgroupID / 4 * kTokenMatrices * kM;
  SumMatrix sums[kSums];
  [[unroll]] for (uint i = 0; i < kSums; ++i) sums[i] = SumMatrix(0.0);
  [[unroll]] for (uint k = 0; k < kInputLoads; ++k) {
    input_starts[k] = input_start(tile, (THREAD + k * kThreads) / 8);
  }

  fetch(tile, 0);
  for (uint step = 0; step < step_count(); ++step) {
    share();
    barrier();
    fetch(tile, min(step + 1, step_count() - 1));
    for (uint k = 0; k < 8; k += kK / 8) {
      WeightMatrix w[2];
      [[unroll]] for (uint c = 0; c < 2; ++c) {
        coopMatLoadNV(w[c], rows, (own_channel + c * kN) * kStride + k, kStride, true);
      }
      [[unroll]] for (uint t = 0; t < kTokenMatrices; ++t) {
        InputMatrix x;
        coopMatLoadNV(x, rows, (kChannels + own_token + t * kM) * kStride + k, kStride, false);
        [[unroll]] for (uint c = 0; c < 2; ++c) {
          sums[2 * t + c] = coopMatMulAddNV(x, w[c], sums[2 * t + c]);
        }
      }
    }
    barrier();
  }

  uint own_sums = gl_SubgroupID * (kM * kN / 4);
  [[dont_unroll]] for (uint i = 0; i < kSums; ++i) {
    [[unroll]] for (uint j = 0; j < kSums; ++j) {
      if (i == j) coopMatStoreNV(sums[j], rows, own_sums, kN / 4, false);
    }
    barrier();
    [[dont_unroll]] for (uint at = gl_SubgroupInvocationID; at < kM * kN; at += kThreads / 8) {
      uint token = own_token + i / 2 * kM + at / kN;
      float sum = uintBitsToFloat(rows[own_sums + at / 4][at % 4]);
      finish(tile, token, GROUP.x * kChannels + own_channel + i % 2 * kN + at % kN,
             sum * uintBitsToFloat(inputs4[input_start(tile, token)].x));
    }
    barrier();
  }
}
