// decode_probe TYPE_ID: turns blocks on standard input into float32 values on standard output.

#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "quant/type.h"

int main(int argc, char** argv) {
  const suri::TypeInfo* info = argc == 2 ? suri::find_type(std::stoul(argv[1])) : nullptr;
  if (info == nullptr) return 2;
  const std::string blocks(std::istreambuf_iterator<char>(std::cin), {});
  std::vector<float> values(blocks.size() / info->block_bytes * info->block_values);
  suri::dequantize(info->type, reinterpret_cast<const std::byte*>(blocks.data()), values);
  std::cout.write(reinterpret_cast<const char*>(values.data()),
                  static_cast<std::streamsize>(values.size() * sizeof(float)));
}
