// Granite, dense or with experts: Llama with four scales. In the hybrids, most layers have Mamba-2.

#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {

void granite(Builder& model) {
  const Keys& keys = model.keys;
  keys.pass_over({"attention.key_length"});
  Decoder decoder{.embedding_scale = keys.positive("embedding_scale", 1),
                  .other_mixer = {"ssm_in", mamba2},
                  .residual_scale = keys.positive("residual_scale", 1),
                  .logit_scale = 1 / keys.positive("logit_scale", 1)};
  // Granite's files use this key to say whether positions are encoded at all.
  if (keys.flag("rope.scaling.finetuned", true)) {
    const std::vector<float> factors = model.optional_numbers("rope_freqs", rotary_pairs(model));
    decoder.attention.rotation =
        model.add(scaled_rotation(model, Rotation::Pairing::adjacent, factors));
  }
  build(model, decoder);
}

}  // namespace suri::models
