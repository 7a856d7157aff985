// LFM2 and LFM2.5, dense or with experts. Most layers have a short convolution instead of
// attention.

#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {

void lfm2(Builder& model) {
  const Rotation rotation = scaled_rotation(model, Rotation::Pairing::halves);
  // Some of Ollama's files have a wrong hidden size, and they name the last norm as other models
  // do.
  build(model, {.attention = {.rotation = model.add(rotation), .head_norms = true},
                .other_mixer = {"shortconv.conv", short_convolution},
                .feed_forward = {.routing = {.is_adjustable = true, .sigmoid = true},
                                 .ignores_size_key = true},
                .last_norm = model.either("token_embd_norm", "output_norm")});
}

}  // namespace suri::models
