// Qwen 2, with its biases, and Qwen 3, with its head norms and in some sizes experts.

#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {

void qwen(Builder& model) {
  const Rotation rotation = scaled_rotation(model, Rotation::Pairing::halves);
  build(model, {.attention = {.rotation = model.add(rotation), .head_norms = true}});
}

}  // namespace suri::models
