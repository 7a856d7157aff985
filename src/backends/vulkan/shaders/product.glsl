// What the three product kernels share. A workgroup multiplies some rows of a piece of a weight
// (grid x) by a tile of at most `kTokens` input rows (grid y). If each head of a token has its own
// matrix (grid z), each is a row of the input and of the output.

#include "activation.glsl"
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
  uint heads;
  bool has_matrix_scales;
  bool has_bias;
  float inner_scale;
  uint activation;
  float scale;
  uint combine;
);

// `Combine` of products.cpp.
const uint kAddResidual = 1, kMultiplyOutput = 2, kClampAndMultiplyOutput = 3;

struct Tile {
  uint first;
  uint rows;  // zero if there is nothing to do
  uint matrix;
};

Tile find_tile() {
  if (!kGrouped) {
    uint first = GROUP.y * kTokens;
    return Tile(first, min(kTokens, max(live_rows[row_set], first) - first), GROUP.z);
  }
  if (GROUP.y >= groups[0]) return Tile(0, 0, 0);
  uint at = 1 + 3 * GROUP.y;
  uint matrix = groups[at + 2] - first_matrix;
  return Tile(groups[at], matrix < matrices ? groups[at + 1] : 0, matrix);
}

// Tokens beyond the tile repeat its last, so that loads need no branch.
uint output_row(Tile tile, uint token) {
  uint index = tile.first + min(token, tile.rows - 1);
  return kGrouped ? groups[index] : index * heads + first_matrix + tile.matrix;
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

void finish(Tile tile, uint token, uint channel, float sum) {
  if (token >= tile.rows || channel >= channels) return;
  uint at = output_row(tile, token) * width + first_channel + channel;
  precise float result = sum;
  if (has_matrix_scales) result *= matrix_scales[first_matrix + tile.matrix];
  if (has_bias) result += biases[(first_matrix + tile.matrix) * width + first_channel + channel];
  result = scale * activate(activation, result * inner_scale);
  if (combine == kAddResidual) result += residuals[at];
  if (combine == kClampAndMultiplyOutput) result = clamp_partner(result) + 1;
  if (combine >= kMultiplyOutput) result *= outputs[at];
  outputs[at] = result;
}
