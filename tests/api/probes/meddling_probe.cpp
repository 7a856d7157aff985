// meddling_probe COMMAND SOURCE [OUTPUT]
//
// Loads SOURCE, or converts it to OUTPUT, and runs the shell's COMMAND part of the way through.

#include <cstdlib>
#include <iostream>
#include <utility>

#include "suri/error.h"
#include "suri/model.h"

int main(int count, char** arguments) {
  bool has_meddled = false;
  const auto progress = [&](std::string_view, uint64_t done, uint64_t) {
    if (done == 0 || std::exchange(has_meddled, true)) return;
    if (std::system(arguments[1]) != 0) std::exit(2);
  };
  try {
    if (count > 3) {
      suri::convert(arguments[2], arguments[3], "Q8_0", progress);
    } else {
      suri::LoadOptions options;
      options.device = "cpu";
      options.progress = progress;
      const suri::Model model(arguments[2], options);
    }
  } catch (const suri::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return has_meddled ? 0 : 2;
}
