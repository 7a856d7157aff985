#pragma once

#include "cli/arguments.h"

namespace suri::cli {

/// For --mpi: rank 0 runs the command, and the other ranks work for it.
void run_in_job(CommandFunction command, Arguments& arguments);

}  // namespace suri::cli
