// GPT-2.

#include "models/architectures.h"
#include "models/decoder.h"

namespace suri::models {

void gpt2(Builder& model) {
  model.use_layer_norms();
  build(model, {.learned_positions = true, .activation = Activation::gelu_tanh});
}

}  // namespace suri::models
