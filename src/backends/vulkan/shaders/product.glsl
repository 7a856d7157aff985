// What the three product kernels share. A workgroup multiplies some rows of a piece of a weight
// (grid x) by a tile of at most `kTokens` input rows (grid y).

#include "weights.glsl"

layout(constant_id = 15) const uint kTokens = 1;
// Tiles come from group_experts.comp, and their rows are pairs of a token and an expert.
layout(constant_id = 16) const bool kGrouped = false;
layout(constant_id = 17) const bool kWholeChunks = true;

layout(binding = 2) readonly buffer Inputs1 { float inputs1[]; };
layout(binding = 2) readonly buffer Inputs4 { uvec4 inputs4[]; };
layout(binding = 3) readonly buffer Groups { uint groups[]; };
layout(binding = 4) readonly buffer Biases { float biases[]; };
layout(binding = 5) readonly buffer Residuals { float residuals[]; };
layout(binding = 6) readonly buffer MatrixScales { float matrix_scales[]; };
layout(binding = 7) buffer Outputs { float outputs[]; };

PARAMETERS(
  uint row_set;
  uint columns;
  uint width;  // of the output
  uint strip_words;
  uint first_matrix; uint matrices; uint first_channel; uint channels;  // of the piece
  uint pairs_per_input;
  bool has_matrix_scales;
  bool has_bias;
  float inner_scale;
  uint activation;
  float scale;
  uint combine;  // with nothing, the residual by sum, or the output so far by product
);

struct Tile {
  uint first;
  uint rows;  // zero if there is nothing to do
  uint matrix;
};

Tile find_tile() {
  if (!kGrouped) {
    uint first = GROUP.y * kTokens;
    return Tile(first, min(kTokens, max(live_rows[row_set], first) - first), 0);
  }
  if (GROUP.y >= groups[0]) return Tile(0, 0, 0);
  uint at = 1 + 3 * GROUP.y;
  uint matrix = groups[at + 2] - first_matrix;
  return Tile(groups[at], matrix < matrices ? groups[at + 1] : 0, matrix);
}

// Tokens beyond the tile repeat its last, so that loads need no branch.
uint output_row(Tile tile, uint token) {
  uint index = tile.first + min(token, tile.rows - 1);
  return kGrouped ? groups[index] : index;
}
uint input_row(Tile tile, uint token) {
  return kGrouped ? output_row(tile, token) / pairs_per_input : output_row(tile, token);
}

uint chunk_count() { return (columns + 31) / 32; }

// `channel` counts from the piece's first, and is clamped likewise.
Chunk load_weights(Tile tile, uint channel, uint chunk) {
  uint strips = (channels + kStripRows - 1) / kStripRows;
  uint strip = tile.matrix * strips + min(channel / kStripRows, strips - 1);
  return load_chunk(strip * strip_words, channel % kStripRows, chunk, chunk_count());
}

float activate(float x) {
  precise float gate = 1;
  if (activation == 1) {
    gate = 1 / (1 + exp(min(-x, 80)));
  } else if (activation == 2) {
    gate = 1 / (1 + exp(min(-1.5957691216 * (x + 0.044715 * x * x * x), 80)));
  } else if (activation == 3) {
    // Half of erfc, by formula 7.1.26 of Abramowitz and Stegun.
    precise float t = 1 / (1 + 0.2316419 * abs(x));
    precise float tail = 0.7107068705 + t * (-0.7265760135 + t * 0.5307027145);
    tail = exp(-0.5 * x * x) * t * (0.127414796 + t * (-0.142248368 + t * tail));
    gate = x < 0 ? tail : 1 - tail;
  } else if (activation == 4) {
    return safe_tanh(x);
  }
  precise float result = x * gate;
  return result;
}

void finish(Tile tile, uint token, uint channel, float sum) {
  if (token >= tile.rows || channel >= channels) return;
  uint at = output_row(tile, token) * width + first_channel + channel;
  precise float result = sum;
  if (has_matrix_scales) result *= matrix_scales[first_matrix + tile.matrix];
  if (has_bias) result += biases[first_channel + channel];
  result = scale * activate(result * inner_scale);
  if (combine == 1) result += residuals[at];
  if (combine == 2) result *= outputs[at];
  outputs[at] = result;
}
