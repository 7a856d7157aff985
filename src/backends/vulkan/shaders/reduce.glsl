// Sums and maxima over a workgroup of `kThreads`, a multiple of 16, in a fixed order.

shared float reduce_terms[kThreads];
shared float reduce_sixteens[kThreads / 16];

float reduce(float term, bool largest) {
  reduce_terms[THREAD] = term;
  barrier();
  precise float result;
  if (THREAD < kThreads / 16) {
    result = reduce_terms[THREAD];
    [[unroll]] for (uint i = 1; i < 16; ++i) {
      float next = reduce_terms[THREAD + i * (kThreads / 16)];
      result = largest ? max(result, next) : result + next;
    }
    reduce_sixteens[THREAD] = result;
  }
  barrier();
  result = reduce_sixteens[0];
  [[unroll]] for (uint i = 1; i < kThreads / 16; ++i) {
    result = largest ? max(result, reduce_sixteens[i]) : result + reduce_sixteens[i];
  }
  return result;
}

float workgroup_sum(float term) { return reduce(term, false); }
float workgroup_max(float term) { return reduce(term, true); }
