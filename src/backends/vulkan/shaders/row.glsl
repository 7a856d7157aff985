// Reads one row (grid y) of a value, four columns at a time, and with `kNormalizes` normalises it on
// the way. So a norm takes no launch of its own where its result is only converted for a product.

layout(constant_id = 0) const uint kThreads = 64;
layout(constant_id = 1) const bool kNormalizes = false;
layout(constant_id = 2) const bool kWholeQuads = true;
layout(constant_id = 3) const bool kCentres = false;
layout(constant_id = 4) const bool kHasBias = false;
layout(local_size_x_id = 0) in;
#include "reduce.glsl"

layout(binding = 1) readonly buffer Inputs1 { float inputs1[]; };
layout(binding = 1) readonly buffer Inputs4 { vec4 inputs4[]; };
layout(binding = 2) readonly buffer Constants { vec4 constants[]; };

PARAMETERS(
  uint row_set; uint rows_per_token; uint columns;
  uint gain; uint bias;  // where they start among the constants, in floats
  float epsilon;
);

float mean = 0;
float factor;

bool is_live() { return GROUP.y < live_rows[row_set] * rows_per_token; }
uint quad_count() { return (columns + 3) / 4; }

vec4 zero_beyond_row(vec4 x, uint quad) {
  if (kWholeQuads) return x;
  return mix(vec4(0), x, lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(columns)));
}

vec4 plain_quad(uint quad) {
  if (kWholeQuads) return inputs4[GROUP.y * columns / 4 + quad];
  uvec4 at = GROUP.y * columns + min(4 * quad + uvec4(0, 1, 2, 3), columns - 1);
  return zero_beyond_row(vec4(inputs1[at.x], inputs1[at.y], inputs1[at.z], inputs1[at.w]), quad);
}

// Call this from the whole workgroup, before `row_quad`.
void measure_row() {
  if (!kNormalizes) return;
  if (kCentres) {
    float sum = 0;
    for (uint quad = THREAD; quad < quad_count(); quad += kThreads) {
      sum = add_products(sum, plain_quad(quad), vec4(1));
    }
    mean = workgroup_sum(sum) / columns;
  }
  float squares = 0;
  for (uint quad = THREAD; quad < quad_count(); quad += kThreads) {
    vec4 x = zero_beyond_row(plain_quad(quad) - mean, quad);
    squares = add_products(squares, x, x);
  }
  factor = inversesqrt(workgroup_sum(squares) / columns + epsilon);
}

vec4 row_quad(uint quad) {
  precise vec4 x = plain_quad(quad);
  if (!kNormalizes) return x;
  x = (x - mean) * factor * constants[gain / 4 + quad];
  if (kHasBias) x += constants[bias / 4 + quad];
  return zero_beyond_row(x, quad);
}
