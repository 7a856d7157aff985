// Phi-3 and Phi-4.

#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {

void phi3(Builder& model) {
  // LongRoPE has one set of factors for sequences within the original context, and one for others.
  const auto rotation_by = [&](const std::vector<float>& factors) {
    return scaled_rotation(model, Rotation::Pairing::halves, factors);
  };
  const int pairs = rotary_pairs(model);
  Rotation rotation = rotation_by(model.optional_numbers("rope_factors_short", pairs));
  const std::vector<float> far = model.optional_numbers("rope_factors_long", pairs);
  const int original =
      model.keys.size("rope.scaling.original_context_length", model.network.context);
  if (!far.empty()) {
    rotation.long_frequencies = rotation_by(far).frequencies;
    rotation.short_context = original;
  }
  build(model, {.attention = {.rotation = model.add(rotation)}});
}

}  // namespace suri::models
