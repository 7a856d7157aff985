#pragma once

#include "cli/arguments.h"

namespace suri::cli {

void run_command(const Arguments& arguments);
void serve_command(const Arguments& arguments);
void pull_command(const Arguments& arguments);
void convert_command(const Arguments& arguments);
void info_command(const Arguments& arguments);
void devices_command(const Arguments& arguments);
void tokenize_command(const Arguments& arguments);
void embed_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void perplexity_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);

}  // namespace suri::cli
