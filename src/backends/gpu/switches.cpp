#include "backends/gpu/switches.h"

#include <map>
#include <sstream>
#include <string>

#include "base/error.h"

namespace suri::gpu {

Switches Switches::without(std::string_view names) {
  Switches switches;
  const std::map<std::string, bool*> by_name = {{"graphs", &switches.graphs},
                                                {"overlap", &switches.overlap},
                                                {"wgmma", &switches.wgmma},
                                                {"matrices", &switches.matrices}};
  std::istringstream list{std::string(names)};
  for (std::string name; std::getline(list, name, ',');) {
    if (!by_name.contains(name)) {
      fail("SURI_GPU_WITHOUT names \"{}\"; use graphs, overlap, wgmma or matrices", name);
    }
    *by_name.at(name) = false;
  }
  return switches;
}

}  // namespace suri::gpu
