// Phi-3 and Phi-4.

#include "base/log.h"
#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {

void phi3(Builder& model) {
  // LongRoPE has one set of factors for the original context and one for beyond. Cached keys cannot
  // change sets midway, so the context that was asked for chooses.
  const int pairs = rotary_pairs(model);
  const std::vector<float> near = model.optional_numbers("rope_factors_short", pairs);
  const std::vector<float> far = model.optional_numbers("rope_factors_long", pairs);
  const int context = model.options.context > 0 ? model.options.context : model.context();
  const int original = model.keys.size("rope.scaling.original_context_length", context);
  const bool extended = context > original;
  if (extended && !far.empty() && model.options.context == 0) {
    inform(
        "using the model's long-context positions; for short texts, -c {} is a little more "
        "accurate",
        original);
  }
  const Rotation rotation =
      scaled_rotation(model, Rotation::Pairing::halves, extended ? far : near);
  build(model, {.attention = {.rotation = model.add(rotation),
                              .window = model.keys.count("attention.sliding_window")}});
}

}  // namespace suri::models
