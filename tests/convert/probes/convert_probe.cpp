// convert_probe SOURCE OUTPUT TYPE

#include <cstdio>

#include "convert/convert.h"
#include "suri/error.h"

int main(int count, char** arguments) {
  if (count != 4) return 2;
  try {
    suri::convert_model(arguments[1], arguments[2], arguments[3], {});
  } catch (const suri::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
