// Normalises a row a workgroup. The row stays in registers between the passes.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(constant_id = 0) const uint kThreads = 256;
layout(constant_id = 1) const uint kOwn = 1;  // channels a thread
layout(constant_id = 2) const bool kCentre = false;
layout(local_size_x_id = 0) in;
#include "reduce.glsl"

layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) readonly buffer Learned { vec2 learned[]; };  // gain and bias
layout(binding = 3) readonly buffer Residuals { float residuals[]; };
layout(binding = 4) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint row_set; uint width; float epsilon; bool has_residual;);

void main() {
  if (GROUP.x >= live_rows[row_set]) return;
  uint start = GROUP.x * width;
  float x[kOwn];
  float sum = 0;
  for (uint k = 0; k < kOwn; ++k) {
    uint i = THREAD + k * kThreads;
    x[k] = i < width ? inputs[start + i] : 0;
    sum += x[k];
  }
  float mean = 0;
  if (kCentre) mean = workgroup_sum(sum) / width;
  float squares = 0;
  for (uint k = 0; k < kOwn; ++k) {
    x[k] = THREAD + k * kThreads < width ? x[k] - mean : 0;
    squares += x[k] * x[k];
  }
  float factor = inversesqrt(workgroup_sum(squares) / width + epsilon);
  for (uint k = 0; k < kOwn; ++k) {
    uint i = THREAD + k * kThreads;
    if (i < width) {
      float residual = has_residual ? residuals[start + i] : 0;
      outputs[start + i] = x[k] * factor * learned[i].x + learned[i].y + residual;
    }
  }
}
