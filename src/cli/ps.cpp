#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/os/http_transport.h"
#include "base/os/process.h"
#include "cli/commands.h"
#include "cli/flag_values.h"
#include "cli/flags.h"
#include "cli/table.h"

namespace suri::cli {
namespace {

struct ShortReply final : os::HttpTransport::Receiver {
  static constexpr size_t kMostBytes = 1 << 22;

  bool take_header(std::string_view /*line*/) noexcept override { return true; }
  bool take_body(int /*status*/, std::string_view bytes) noexcept override {
    body += bytes;
    return body.size() <= kMostBytes;
  }
  bool tick() noexcept override { return true; }

  std::string body;
};

std::string address_of(const server::ServerOptions& server) {
  // The flag may be as `serve` had it.
  std::string host = server.host == "0.0.0.0" || server.host == "::" ? "localhost" : server.host;
  if (host.find(':') != host.npos && !host.starts_with('[')) host = '[' + host + ']';
  return format("http://{}:{}", host, server.port);
}

std::string ask_for_loaded_models(const server::ServerOptions& server) {
  // A proxy would see the key, and cannot reach this machine's own addresses.
  os::set_environment_variable("no_proxy", "*");
  const std::string address = address_of(server);
  os::HttpTransport::Request request{.url = address + "/api/ps",
                                     .timeout = os::HttpTransport::kConnectTime,
                                     .tick_interval = std::chrono::seconds(1)};
  if (!server.api_keys.empty())
    request.headers.push_back("Authorization: Bearer " + server.api_keys.front());
  ShortReply reply;
  const os::HttpTransport::Outcome outcome = os::HttpTransport().get(request, reply);
  if (!outcome.fault.empty())
    fail("no server answers at {}; --host and --port name another ({})", address, outcome.fault);
  if (outcome.status == 401) fail("the server at {} needs its key; give --api-key", address);
  if (outcome.status == 503) fail("the server at {} is still starting", address);
  if (outcome.status != 200) fail("the server at {} answered {}", address, outcome.status);
  return reply.body;
}

std::string share_on_gpu(uint64_t bytes, uint64_t on_gpu) {
  if (on_gpu == 0) return "CPU";
  return on_gpu >= bytes ? "GPU"
                         : format("{:.0f}% GPU",
                                  100 * static_cast<double>(on_gpu) / static_cast<double>(bytes));
}

}  // namespace

FlagGroup ps_flags(Arguments& arguments) {
  server::ServerOptions& server = arguments.server;
  using Text = const std::string&;
  return {"The server to ask",
          {
              {"--host", "HOST", "Default 127.0.0.1", [&server](Text host) { server.host = host; }},
              {"--port", "N", "Default 8080",
               [&server](Text port) { server.port = parse_int(port, 1, 65535); }},
              {"--api-key", "KEY", "Default $SURI_API_KEY",
               [&server](Text key) { server.api_keys = {key}; }},
          }};
}

void ps_command(const Arguments& arguments) {
  const std::string body = ask_for_loaded_models(with_keys_from_environment(arguments.server));
  std::vector<TableRow> rows = {{"NAME", "MEMORY", "ON", "CONTEXT"}};
  try {
    const nlohmann::json reply = nlohmann::json::parse(body);
    for (const nlohmann::json& model : reply.at("models")) {
      std::string name = model.at("name");
      if (name.ends_with(":latest")) name.resize(name.rfind(':'));
      const uint64_t bytes = model.at("size");
      rows.push_back({name, format_bytes(bytes), share_on_gpu(bytes, model.at("size_vram")),
                      std::to_string(model.at("context_length").get<int>())});
    }
  } catch (const nlohmann::json::exception&) {
    fail("what answers at {} is not suri's server", address_of(arguments.server));
  }
  print_table(rows);
}

}  // namespace suri::cli
