#pragma once

#include "formats/gguf.h"
#include "suri/model.h"

namespace suri {

ModelInfo describe_model(const Gguf& file);

}  // namespace suri
