// A workgroup takes `kQueries` query heads that share a KV head (grid x), of one row (grid y). The
// first for each KV head also stores the key and the value.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#define STORES
#define FIRST_BANK 6
#define BANK_ACCESS writeonly
#include "cache.glsl"

layout(constant_id = 4) const uint kThreads = 64;
layout(constant_id = 5) const uint kQueries = 1;
layout(local_size_x_id = 4) in;

layout(binding = 5) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(CACHE_PARAMETERS ROPE_PARAMETERS);

#include "store.glsl"

void main() {
  uint row = GROUP.y;
  if (row >= live_rows[0]) return;
  uint group = query_heads / kv_heads;
  uint head_groups = (group + kQueries - 1) / kQueries;
  uint head = GROUP.x / head_groups;
  uint first_query = GROUP.x % head_groups * kQueries;
  open_kv_head(row, first_head + head, first_query, min(kQueries, group - first_query));
  for (uint i = THREAD; i < query_count * kKeySize; i += kThreads) {
    outputs[query_start + i] = placed_query(i / kKeySize, i % kKeySize);
  }
  if (first_query > 0) return;
  stage_key_and_value();
  for (uint i = THREAD; i < kKeyCells + kValueCells; i += kThreads) {
    store_cell(row, head, i, make_cell(i));
  }
}
