// LoRA adapters, in the layout of backends/gpu/adapter_layout.h.

#define BAND_RANKS 8

typedef struct {
  int adapter, term_end;
  float scale;
  uint down_family, up_family, down, up, padding;
} Band;

// `start` is in vectors.
INLINE float8 load_octet(global const Band* bundle, uint start, uint family, int octet) {
  global const uint4* vectors = (global const uint4*)bundle + start;
  if (family == FLOATS) return as_float8((uint8)(vectors[2 * octet], vectors[2 * octet + 1]));
  const uint4 words = vectors[octet];
  if (family == HALVES) return (float8)(unpack_halves(words.xy), unpack_halves(words.zw));
  return as_float8(convert_uint8(as_ushort8(words)) << 16);
}

INLINE float dot8(float8 a, float8 b) { return sum_of(a.lo * b.lo + a.hi * b.hi); }

typedef struct {
  int row_set, columns, adapters, bands;
} AdaptDown;

// A workgroup takes one band, and the threads of a rank take turns at its octets.
KERNEL adapt_down(RANGE(table), RANGE(bundle), RANGE(strengths), RANGE(in), RANGE(hidden),
                  AdaptDown p) {
  local float parts[THREADS];
  OPEN(const Band, bundle); READ(strengths); READ(in); WRITE(hidden);
  const Band band = bundle[GROUP_X];
  const bool is_used =
      GRID_Y < TABLE->rows[p.row_set] && strengths[GRID_Y * p.adapters + band.adapter] != 0;
  in += GRID_Y * p.columns;
  float sum = 0;
  for (int first = THREAD / 8 * 8; first < p.columns && is_used; first += THREADS) {
    float x[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = first + i < p.columns ? in[first + i] : 0;
    sum += dot8(load_octet(bundle, band.down, band.down_family, first + THREAD % 8), vload8(0, x));
  }
  parts[THREAD] = sum;
  SYNC();
  if (THREAD < BAND_RANKS && is_used) {
    for (int i = THREAD + BAND_RANKS; i < THREADS; i += BAND_RANKS) sum += parts[i];
    hidden[(GRID_Y * p.bands + GROUP_X) * BAND_RANKS + THREAD] = band.scale * sum;
  }
}

typedef struct {
  int row_set, width, adapters, bands;
  int first_band, end_band;  // of the part
  float inner_scale;
  int activation;
  float scale;
} AdaptUp;

KERNEL adapt_up(RANGE(table), RANGE(bundle), RANGE(strengths), RANGE(hidden), RANGE(base),
                RANGE(residual), RANGE(out), AdaptUp p) {
  OPEN(const Band, bundle); READ(strengths); READ(hidden); READ(base); READ(residual); WRITE(out);
  if (IS_IDLE) return;
  float change = 0;
  for (int i = p.first_band; i < p.end_band; ++i) {
    const float strength = strengths[GRID_Y * p.adapters + bundle[i].adapter];
    if (strength == 0) continue;
    change += strength * dot8(load_octet(bundle, bundle[i].up, bundle[i].up_family, GRID_X),
                              vload8(GRID_Y * p.bands + i, hidden));
  }
  const float sum = p.scale * activate(p.activation, (base[AT] + change) * p.inner_scale);
  out[AT] = residual ? sum + residual[AT] : sum;
}
