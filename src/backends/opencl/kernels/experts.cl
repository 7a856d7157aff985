// What a mixture of experts needs besides its products.

typedef struct {
  int row_set, experts, chosen, is_sigmoid, renormalize, groups, used_groups;
} Route;

// How many come before this one, if the best is first and ties go to the lower index.
INLINE int rank_of(local const float* merits, int count, int own) {
  int rank = 0;
  for (int i = 0; i < count; ++i) {
    rank += i < own ? merits[i] >= merits[own] : merits[i] > merits[own];
  }
  return rank;
}

// A workgroup takes a row. `merits` has room for each expert, each group and each choice.
KERNEL route(RANGE(table), RANGE(scores), RANGE(bias), RANGE(experts), RANGE(shares), Route p,
             local float* merits) {
  local float terms[THREADS];
  READ(scores); READ(bias); WRITE(experts); WRITE(shares);
  if (GRID_Y >= TABLE->rows[p.row_set]) p.experts = p.chosen = 0;
  local float* group_merits = merits + p.experts;
  local float* chances = group_merits + p.groups;
  scores += GRID_Y * p.experts;
  float most = -INFINITY;
  for (int e = 0; e < p.experts; ++e) most = fmax(most, scores[e]);
  float sum = 0;
  for (int e = THREAD; e < p.experts; e += THREADS) sum += exp(scores[e] - most);
  const float total = group_sum(terms, sum);
#define CHANCE(e) (p.is_sigmoid ? sigmoid(scores[e]) : exp(scores[e] - most) / total)

  const bool has_groups = p.used_groups < p.groups;
  for (int e = THREAD; e < p.experts; e += THREADS) {
    // Scores have the order of the chances, without the ties that rounding makes. A NaN comes last.
    merits[e] = fmax(bias || has_groups ? CHANCE(e) + (bias ? bias[e] : 0) : scores[e], -FLT_MAX);
  }
  SYNC();
  const int size = p.experts / p.groups;
  for (int group = THREAD; group < p.groups && has_groups; group += THREADS) {
    float2 best = -INFINITY;
    for (int e = group * size; e < (group + 1) * size; ++e) {
      best = (float2)(fmax(best.x, merits[e]), fmax(best.y, fmin(best.x, merits[e])));
    }
    group_merits[group] = best.x + best.y;
  }
  SYNC();
  for (int e = THREAD; e < p.experts && has_groups; e += THREADS) {
    if (rank_of(group_merits, p.groups, e / size) >= p.used_groups) merits[e] = -INFINITY;
  }
  SYNC();
  for (int e = THREAD; e < p.experts; e += THREADS) {
    const int rank = rank_of(merits, p.experts, e);
    if (rank >= p.chosen) continue;
    experts[GRID_Y * p.chosen + rank] = e;
    chances[rank] = CHANCE(e);
  }
  SYNC();
  sum = 1e-20f;  // `kLeastShares`
  for (int k = 0; k < p.chosen; ++k) sum += chances[k];
  for (int k = THREAD; k < p.chosen; k += THREADS) {
    shares[GRID_Y * p.chosen + k] = p.renormalize ? chances[k] / sum : chances[k];
  }
}

typedef struct {
  int row_set, experts, chosen, tile_pairs, first_pair;
} Grouping;

// One workgroup sorts the pairs of a row and one of its experts into tiles that share an expert. It
// writes the number of tiles; for each, where its pairs start, their number and the expert; and the
// pairs. Their order may vary, and changes no result. `tallies` has each expert's number of pairs,
// and then where its next one goes.
KERNEL group_experts(RANGE(table), RANGE(experts), RANGE(groups), Grouping p, local int* tallies) {
  local int taken_pairs, taken_tiles;
  READ(experts); OPEN(int, groups);
  const int pairs = TABLE->rows[p.row_set] * p.chosen;
#define TALLY(pair) (tallies + clamp((int)experts[pair], 0, p.experts - 1))
  for (int e = THREAD; e < p.experts; e += THREADS) tallies[e] = 0;
  if (THREAD == 0) taken_pairs = taken_tiles = 0;
  SYNC();
  for (int pair = THREAD; pair < pairs; pair += THREADS) atomic_inc(TALLY(pair));
  SYNC();
  for (int e = THREAD; e < p.experts; e += THREADS) {
    const int count = tallies[e];
    tallies[e] = p.first_pair + atomic_add(&taken_pairs, count);
    global int* tile = groups + 1 + 3 * atomic_add(&taken_tiles, ceil_div(count, p.tile_pairs));
    for (int done = 0; done < count; done += p.tile_pairs, tile += 3) {
      tile[0] = tallies[e] + done;
      tile[1] = min(p.tile_pairs, count - done);
      tile[2] = e;
    }
  }
  SYNC();
  for (int pair = THREAD; pair < pairs; pair += THREADS) groups[atomic_inc(TALLY(pair))] = pair;
  if (THREAD == 0) groups[0] = taken_tiles;
}

typedef struct {
  int row_set, width, chosen;
  float scale;
} Mix;

KERNEL mix_experts(RANGE(table), RANGE(results), RANGE(shares), RANGE(residual), RANGE(out),
                   Mix p) {
  READ(results); READ(shares); READ(residual); WRITE(out);
  if (IS_IDLE) return;
  float sum = 0;
  for (int pair = GRID_Y * p.chosen; pair < (GRID_Y + 1) * p.chosen; ++pair) {
    sum += shares[pair] * results[pair * p.width + GRID_X];
  }
  out[AT] = p.scale * sum + (residual ? residual[AT] : 0);
}
