// A causal convolution. A thread takes one channel (grid x) through the rows of one sequence
// (grid y), with the latest inputs in registers. No other thread touches that channel of a snapshot,
// so a sequence may save over the one that it started from.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"

layout(constant_id = 0) const uint kTaps = 4;
layout(local_size_x = 64) in;

layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) readonly buffer Constants { float constants[]; };
layout(binding = 3) writeonly buffer Outputs { float outputs[]; };
layout(binding = 4) buffer Snapshots { float snapshots[]; };  // [page][input][channel]

PARAMETERS(
  uint width;
  uint taps; uint bias;  // where they start in `constants`
  uint activation;
);

const uint kKept = kTaps - 1;
// Rows that a thread loads before it uses the first, to keep many loads in flight.
const uint kAhead = 4;

void main() {
  uint channel = GROUP.x * 64 + THREAD;
  if (GROUP.y >= live_sequences || channel >= width) return;
  uint begin = entries[GROUP.y].sequence_first_row;
  uint end = begin + entries[GROUP.y].sequence_rows;
  uint start_page = entries[GROUP.y].sequence_snapshot;

  float own_bias = bias == kAbsent ? 0 : constants[bias + channel];
  float weights[kTaps];
  float latest[kTaps];  // the oldest first, and then room for the row's own
  [[unroll]] for (uint j = 0; j < kTaps; ++j) weights[j] = constants[taps + j * width + channel];
  [[unroll]] for (uint j = 0; j < kKept; ++j) {
    latest[j] = start_page == kAbsent ? 0 : snapshots[(start_page * kKept + j) * width + channel];
  }

  for (uint first = begin; first < end; first += kAhead) {
    float loaded[kAhead];
    uint pages[kAhead];
    [[unroll]] for (uint k = 0; k < kAhead; ++k) {
      uint row = min(first + k, end - 1);
      loaded[k] = inputs[row * width + channel];
      pages[k] = entries[row].saved_snapshot;
    }
    // Selecting keeps what was loaded in registers, with one copy of a row's code.
    [[dont_unroll]] for (uint k = 0; k < min(kAhead, end - first); ++k) {
      latest[kKept] = loaded[0];
      uint page = pages[0];
      [[unroll]] for (uint i = 1; i < kAhead; ++i) {
        latest[kKept] = k == i ? loaded[i] : latest[kKept];
        page = k == i ? pages[i] : page;
      }
      precise float sum = own_bias;
      [[unroll]] for (uint j = 0; j < kTaps; ++j) sum = fma(weights[j], latest[j], sum);
      outputs[(first + k) * width + channel] = activate(activation, sum);
      [[unroll]] for (uint j = 0; j < kKept; ++j) latest[j] = latest[j + 1];
      if (page == kAbsent) continue;
      [[unroll]] for (uint j = 0; j < kKept; ++j) {
        snapshots[(page * kKept + j) * width + channel] = latest[j];
      }
    }
  }
}
