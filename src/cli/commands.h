#pragma once

#include <functional>
#include <string>

#include "cli/arguments.h"

namespace suri::cli {

void run_command(const Arguments& arguments);
void serve_command(const Arguments& arguments);
/// As `serve_command`, calling `when_ready` with the server's address once its models are found.
void serve_until_stopped(const Arguments& arguments,
                         const std::function<void(const std::string& url)>& when_ready);
/// `options`, with the keys of SURI_API_KEY or LLAMA_API_KEY if it has none.
server::ServerOptions with_keys_from_environment(server::ServerOptions options);
void pull_command(const Arguments& arguments);
void list_command(const Arguments& arguments);
void show_command(const Arguments& arguments);
void rm_command(const Arguments& arguments);
void ps_command(const Arguments& arguments);
void convert_command(const Arguments& arguments);
void quantize_command(const Arguments& arguments);
void imatrix_command(const Arguments& arguments);
void info_command(const Arguments& arguments);
void devices_command(const Arguments& arguments);
void tokenize_command(const Arguments& arguments);
void embed_command(const Arguments& arguments);
void check_command(const Arguments& arguments);
void perplexity_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);

}  // namespace suri::cli
