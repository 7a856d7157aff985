// A chunk of weights or of inputs, ready to multiply: 32 floats or, with INTEGER, 32 signed bytes
// and four float factors (for inputs, see prepare_bytes.comp).

#ifdef INTEGER

const uint kBlockVectors = 3;

// OpSDot on packed bytes, spelled out for compilers that lack GL_EXT_integer_dot_product.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"],
                  capabilities = [6018, 6019], id = 4450)
int dot_bytes(int a, int b, spirv_literal int packing);

int dot_sixteen(ivec4 a, ivec4 b) {
  return dot_bytes(a.x, b.x, 0) + dot_bytes(a.y, b.y, 0) + dot_bytes(a.z, b.z, 0) +
         dot_bytes(a.w, b.w, 0);
}

uvec4 weight_vector(Chunk chunk, vec4 factors, uint i) {
  if (i == 2) return floatBitsToUint(factors);
  return uvec4(quad_levels(chunk, 4 * i), quad_levels(chunk, 4 * i + 1),
               quad_levels(chunk, 4 * i + 2), quad_levels(chunk, 4 * i + 3));
}

uvec4 input_vector(uint row, uint chunk, uint i) {
  return inputs4[(row * chunk_count() + chunk) * kBlockVectors + i];
}

float add_block(float sum, uvec4 w[kBlockVectors], uvec4 x[kBlockVectors]) {
  int first = dot_sixteen(ivec4(w[0]), ivec4(x[0]));
  int second = dot_sixteen(ivec4(w[1]), ivec4(x[1]));
  vec4 factors = uintBitsToFloat(w[2]);
  vec4 sums = uintBitsToFloat(x[2]);
  precise float result = kGroups == 1 ? factors.x * float(first + second)
                                      : fma(factors.x, float(first), factors.y * float(second));
  result = fma(result, sums.x, sum);
  if (kZero == 0 && !kHasMin) return result;
  result = kGroups == 1 ? fma(factors.z, sums.y, result)
                        : fma(factors.w, sums.w, fma(factors.z, sums.z, result));
  return result;
}

#else

const uint kBlockVectors = 8;

uvec4 weight_vector(Chunk chunk, vec4 factors, uint i) {
  return floatBitsToUint(quad_weights(chunk, factors, i));
}

uvec4 input_vector(uint row, uint chunk, uint i) {
  uint column = chunk * 32 + i * 4;
  if (kWholeChunks) return inputs4[(row * columns + column) / 4];
  uvec4 wanted = column + uvec4(0, 1, 2, 3);
  uvec4 at = row * columns + min(wanted, columns - 1);
  vec4 x = vec4(inputs1[at.x], inputs1[at.y], inputs1[at.z], inputs1[at.w]);
  return floatBitsToUint(mix(vec4(0), x, lessThan(wanted, uvec4(columns))));
}

float add_block(float sum, uvec4 w[kBlockVectors], uvec4 x[kBlockVectors]) {
  [[unroll]] for (uint i = 0; i < kBlockVectors; ++i) {
    sum = add_products(sum, uintBitsToFloat(w[i]), uintBitsToFloat(x[i]));
  }
  return sum;
}

#endif
