// Normalises and rotates some heads of one row: up to `kQueries` query heads, and the key that they
// share. It also makes the cells that the key and the value have in the cache. No sum depends on
// `kThreads`, so every shader that includes this gives the same bits.

layout(constant_id = 9) const bool kAnyNorm = false;

layout(binding = 2) readonly buffer Keys { float keys[]; };
layout(binding = 3) readonly buffer Values { float values[]; };
layout(binding = 4) readonly buffer Constants { float constants[]; };

const uint kKey = kQueries;  // its number among the heads
const uint kLanes = 16;      // running sums of a head
const uint kPadded = kScaleCells * 128;
const float kLargest = 65000;

shared vec2 turns[kHeadSize / 2 + 1];  // a pair's cosine and sine
shared float lane_sums[(kQueries + 1) * kLanes];
shared vec2 statistics[kQueries + 1];  // a head's mean, and the factor that normalises it
shared float channels[2 * kPadded];    // the key and the value
shared float steps[2 * kPadded / 32];
shared bool poisoned;

uint query_start;
uint query_count;
uint key_start;

// The angle less its whole turns. A GPU's sine is only accurate near zero, and floats would lose
// the remainder of a large angle, so this multiplies by 2^64 / 2 pi in integers.
float reduce_angle(float angle) {
  uint bits = floatBitsToUint(angle);
  uint mantissa = (bits & 0x7FFFFF) | 0x800000;
  int shift = 150 - int((bits >> 23) & 255);
  if (shift >= 24) return angle;
  uint high, low, extra, unused, carry;
  umulExtended(mantissa, 0x28BE60DBu, high, low);
  umulExtended(mantissa, 0x9391054Au, extra, unused);
  low = uaddCarry(low, extra, carry);
  uint turn = shift > 0 ? (low >> shift) | ((high + carry) << (32 - shift))
                        : low << min(-shift, 31);
  precise float reduced = sign(angle) * float(int(turn)) * (6.283185307179586 / 4294967296.0);
  return reduced;
}

float head_input(uint head, uint channel) {
  if (head == kKey) return keys[key_start + channel];
  return queries[query_start + min(head, query_count - 1) * kHeadSize + channel];
}

// Debian 12's glslang writes invalid code for `?:` between structures among the parameters.
Normalizer normalizer_of(uint head) {
  Normalizer norm = query_norm;
  if (head == kKey) norm = key_norm;
  return norm;
}

// The first pass finds each head's mean, and the second its factor.
void measure_heads(uint pass) {
  for (uint item = THREAD; item < (kQueries + 1) * kLanes; item += kThreads) {
    precise float sum = 0;
    for (uint i = item % kLanes; i < kHeadSize; i += kLanes) {
      precise float x = head_input(item / kLanes, i);
      if (pass == 1) x -= statistics[item / kLanes].x;
      sum += pass == 0 ? x : x * x;
    }
    lane_sums[item] = sum;
  }
  barrier();
  for (uint head = THREAD; head <= kQueries; head += kThreads) {
    precise float mean = 0;
    [[dont_unroll]] for (uint i = 0; i < kLanes; ++i) mean += lane_sums[head * kLanes + i];
    mean /= kHeadSize;
    precise vec2 found = vec2(normalizer_of(head).centres != 0 ? mean : 0, 0);
    if (pass == 1) found = vec2(statistics[head].x, inversesqrt(mean + normalizer_of(head).epsilon));
    statistics[head] = found;
  }
  barrier();
}

// Call this first, from the whole workgroup. `first_query` counts among those that share the key.
void open_heads(uint row, uint kv_head, uint first_query, uint count) {
  query_start = (row * query_heads + kv_head * (query_heads / kv_heads) + first_query) * kHeadSize;
  query_count = count;
  key_start = (row * kv_heads + kv_head) * kHeadSize;
  if (THREAD == 0) poisoned = false;
  uint start = entries[row].is_long != 0 ? long_frequencies : frequencies;
  for (uint i = THREAD; i < pairs; i += kThreads) {
    precise float whole = float(position_of(row)) * constants[start + i];
    float angle = reduce_angle(whole);
    precise vec2 turn = rotation_scale * vec2(cos(angle), sin(angle));
    turns[i] = turn;
  }
  [[dont_unroll]] for (uint pass = 0; kAnyNorm && pass < 2; ++pass) measure_heads(pass);
  barrier();
}

float normalized(uint head, uint channel) {
  precise float x = head_input(head, channel);
  Normalizer norm = normalizer_of(head);
  if (!kAnyNorm || norm.gain == kAbsent) return x;
  x = (x - statistics[head].x) * statistics[head].y * constants[norm.gain + channel];
  if (norm.bias != kAbsent) x += constants[norm.bias + channel];
  return x;
}

float rotated(uint head, uint channel) {
  float own = normalized(head, channel);
  if (channel >= 2 * pairs) return own;
  bool is_first = adjacent ? channel % 2 == 0 : channel < pairs;
  uint gap = adjacent ? 1 : pairs;
  float other = normalized(head, is_first ? channel + gap : channel - gap);
  vec2 turn = turns[adjacent ? channel / 2 : is_first ? channel : channel - pairs];
  precise float result = own * turn.x + (is_first ? -other : other) * turn.y;
  return result;
}

vec4 quad_at(uint i) {
  return vec4(channels[i], channels[i + 1], channels[i + 2], channels[i + 3]);
}

uvec2 pack_cell(uint start, uint cell, bool bytes) {
  if (!bytes) return pack_halves(round_to_half(quad_at(start + 4 * cell)));
  if (cell >= kByteCells) {
    uint i = start / 32 + 4 * (cell - kByteCells);
    return pack_halves(round_to_half(vec4(steps[i], steps[i + 1], steps[i + 2], steps[i + 3])));
  }
  uint i = start + 8 * cell;
  float step = max(steps[i / 32], 1e-30);
  return uvec2(pack_bytes(ivec4(roundEven(quad_at(i) / step))),
               pack_bytes(ivec4(roundEven(quad_at(i + 4) / step))));
}

// Call this from the whole workgroup, before `make_cell`. A masked slot is multiplied by zero, so
// values must be finite. A NaN in a key or value is stored as a key of NaNs instead, which reaches
// just the rows that see it.
void stage_key_and_value() {
  for (uint i = THREAD; i < 2 * kPadded; i += kThreads) {
    uint channel = i % kPadded;
    float x = 0;
    if (channel < kHeadSize) x = i < kPadded ? rotated(kKey, channel) : values[key_start + channel];
    if (is_nan(x)) poisoned = true;
    channels[i] = is_nan(x) ? 0 : clamp(x, -kLargest, kLargest);
  }
  barrier();
  if (kByteKeys || kByteValues) {
    for (uint block = THREAD; block < 2 * kPadded / 32; block += kThreads) {
      float largest = 0;
      [[dont_unroll]] for (uint i = 0; i < 32; ++i) {
        largest = max(largest, abs(channels[32 * block + i]));
      }
      steps[block] = largest / 127;
    }
    barrier();
  }
}

// A slot's cells are numbered from the key's first to the value's last.
uvec2 make_cell(uint i) {
  if (i >= kKeyCells) return pack_cell(kPadded, i - kKeyCells, kByteValues);
  return poisoned ? uvec2(0x7E007E00) : pack_cell(0, i, kByteKeys);
}

// `head` counts among those in the banks.
void store_cell(uint row, uint head, uint i, uvec2 cell) {
  uint slot = position_of(row) % kPageTokens;
  PageHead page =
      find_head(page_table_start(row, page_table), position_of(row), head, bank_heads, bank_pages);
  uint at = i < kKeyCells ? page.keys + i * kPageTokens + slot
                          : page.values + slot * kValueCells + i - kKeyCells;
#define STORE(number, name) if (number < kBanks && page.bank == number) name[at] = cell;
  EACH_BANK(STORE)
}
