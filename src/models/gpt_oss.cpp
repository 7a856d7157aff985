// gpt-oss: experts with biases and a clamped activation, and attention with sinks.

#include "base/error.h"
#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {

void gpt_oss(Builder& model) {
  if (model.has("blk.0.ffn_gate_up_exps")) {
    fail(
        "the file has the experts' gates between their other rows, an early layout; download it "
        "again");
  }
  // Ollama's files name no scaling, and the older ones do not say that the ramp is not rounded.
  const Rotation rotation = scaled_rotation(model, Rotation::Pairing::halves, {},
                                            {.scaling = "yarn", .rounds_ramp = false});
  build(model, {.attention = {.rotation = model.add(rotation), .sinks = true},
                .window_period = 2,
                .feed_forward = {.activation = Activation::clamped_silu}});
}

}  // namespace suri::models
