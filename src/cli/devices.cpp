#include "base/format.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "suri/model.h"

namespace suri::cli {

void devices_command(const Arguments& /*arguments*/) {
  constexpr const char* kRow = "{:<10} {:>10} {:>10}  {}\n";
  print(format(kRow, "device", "memory", "free", "description"));
  for (const DeviceInfo& device : devices()) {
    std::string text = device.description;
    if (device.preferred) text += " [default]";
    if (!device.problem.empty()) text += " [cannot be used: " + device.problem + "]";
    print(format(kRow, device.name, format_bytes(device.total_bytes),
                 format_bytes(device.free_bytes), printable(text)));
  }
}

}  // namespace suri::cli
