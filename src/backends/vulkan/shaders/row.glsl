// Reads one row (grid y) of a value, four columns at a time, and with `kNormalizes` normalises it on
// the way. So a norm takes no launch of its own where its result is only converted for a product.
// If a token has several rows that are normalised, each has its own part of the gain and the bias.

layout(constant_id = 0) const uint kThreads = 64;
layout(constant_id = 1) const bool kNormalizes = false;
layout(constant_id = 2) const bool kWholeQuads = true;
layout(constant_id = 3) const bool kCentres = false;
layout(constant_id = 4) const bool kHasBias = false;
layout(local_size_x_id = 0) in;
#include "reduce.glsl"

layout(binding = 1) readonly buffer Inputs1 { float inputs1[]; };
layout(binding = 1) readonly buffer Inputs4 { vec4 inputs4[]; };
layout(binding = 2) readonly buffer Constants1 { float constants1[]; };
layout(binding = 2) readonly buffer Constants4 { vec4 constants4[]; };

PARAMETERS(
  uint row_set; uint rows_per_token; uint columns;
  uint gain; uint bias;  // where they start among the constants, in floats
  float epsilon;
  float scale;  // for norm.comp
);

float mean = 0;
float factor;
uint first_column;  // among the token's

bool is_live() { return GROUP.y < live_rows[row_set] * rows_per_token; }
uint quad_count() { return (columns + 3) / 4; }

vec4 zero_beyond_row(vec4 x, uint quad) {
  if (kWholeQuads) return x;
  return mix(vec4(0), x, lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(columns)));
}

uvec4 columns_of(uint quad) { return min(4 * quad + uvec4(0, 1, 2, 3), columns - 1); }

vec4 plain_quad(uint quad) {
  if (kWholeQuads) return inputs4[GROUP.y * columns / 4 + quad];
  uvec4 at = GROUP.y * columns + columns_of(quad);
  return zero_beyond_row(vec4(inputs1[at.x], inputs1[at.y], inputs1[at.z], inputs1[at.w]), quad);
}

vec4 constant_quad(uint start, uint quad) {
  if (kWholeQuads) return constants4[(start + first_column) / 4 + quad];
  uvec4 at = start + first_column + columns_of(quad);
  return vec4(constants1[at.x], constants1[at.y], constants1[at.z], constants1[at.w]);
}

// Call this from the whole workgroup, before `row_quad`.
void measure_row() {
  if (!kNormalizes) return;
  first_column = rows_per_token == 1 ? 0 : GROUP.y % rows_per_token * columns;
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
  x = (x - mean) * factor * constant_quad(gain, quad);
  if (kHasBias) x += constant_quad(bias, quad);
  return zero_beyond_row(x, quad);
}
