// gguf_probe SOURCE COPY: prints each key of a model, and writes the model again as one file.

#include <cstdio>

#include "formats/gguf.h"
#include "formats/gguf_writer.h"
#include "suri/error.h"

int main(int count, char** arguments) {
  if (count != 3) return 2;
  try {
    const auto model = suri::Gguf::open(arguments[1]);
    for (const std::string_view key : model.metadata.keys()) {
      std::printf("%s=%s\n", std::string(key).c_str(), model.metadata.describe(key).c_str());
    }
    std::vector<suri::PlannedTensor> plan;
    plan.reserve(model.tensors.size());
    for (const suri::Tensor& tensor : model.tensors) {
      plan.push_back({tensor.name, tensor.type, tensor.shape});
    }
    suri::write_gguf(arguments[2], model.metadata, plan, [&](size_t i, const suri::ByteSink& sink) {
      sink(model.find(plan[i].name)->data);
    });
  } catch (const suri::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
