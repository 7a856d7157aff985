#include "cli/flags.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/os/file_system.h"
#include "base/os/process.h"
#include "cli/flag_values.h"
#include "cli/input.h"

namespace suri::cli {
namespace {

template <class Target>
Setter text(Target& target) {
  return [&target](const std::string& value) { target = value; };
}

/// An empty `target` would mean that the flag was not given.
Setter file_text(std::string& target, LineEnds line_ends = LineEnds::newline) {
  return [&target, line_ends](const std::string& path) {
    target = read_text_file(path, line_ends);
    if (target.find_first_not_of(" \t\r\n") == std::string::npos) throw Error(path + " is empty");
  };
}

template <class Target>
Setter set(Target& target, bool constant) {
  return [&target, constant](const std::string& /*value*/) { target = constant; };
}

Setter whole(int& target, int least = INT_MIN, int most = INT_MAX) {
  return
      [&target, least, most](const std::string& value) { target = parse_int(value, least, most); };
}

Setter list(std::vector<int>& target, int least) {
  return [&target, least](const std::string& value) {
    for (const std::string& item : split(value, ',')) target.push_back(parse_int(item, least));
  };
}

/// An empty list is refused: an unset variable in --api-key "$KEY" must not leave a server open.
Setter word_list(std::vector<std::string>& target) {
  return [&target](const std::string& value) {
    const std::vector<std::string> words = split_words(value, ',');
    if (words.empty()) throw UsageError("one or more values, separated by commas");
    target.insert(target.end(), words.begin(), words.end());
  };
}

Setter key_file(std::vector<std::string>& target) {
  return [&target](const std::string& path) {
    std::vector<std::string> keys = split_words(read_text_file(path), '\n');
    std::erase_if(keys, [](const std::string& line) { return line.starts_with('#'); });
    if (keys.empty()) throw Error(path + " holds no API key");
    target.insert(target.end(), keys.begin(), keys.end());
  };
}

Setter text_source(std::vector<TextSource>& target, bool is_file) {
  return [&target, is_file](const std::string& value) { target.push_back({value, is_file}); };
}

/// It belongs to the model before it or, if that has one already, to the next.
Setter of_nearest_model(std::vector<ModelArgument>& models, std::string ModelArgument::*detail) {
  return [&models, detail](const std::string& value) {
    if (models.empty() || !(models.back().*detail).empty()) models.emplace_back();
    models.back().*detail = value;
  };
}

}  // namespace

FlagGroup source_flags(Arguments& arguments) {
  const auto model = [&arguments](const std::string& value) {
    std::vector<ModelArgument>& models = arguments.models;
    if (value.empty()) throw UsageError("a name that is not empty");
    if (models.empty() || !models.back().source.empty()) models.emplace_back();
    models.back().source = value;
  };
  const auto offline = [](const std::string& /*value*/) {
    os::set_environment_variable("HF_HUB_OFFLINE", "1");
  };
  return {"Model",
          {
              {"-m --model", "MODEL", "The same as the MODEL argument", model},
              {"-hf -hfr --hf-repo", "REPO", "The same, for owner/repo[:quant]", model},
              {"-hff --hf-file", "NAME", "A GGUF file of that repository",
               of_nearest_model(arguments.models, &ModelArgument::hub_file)},
              {"--offline", "", "Use only models that are already downloaded", offline},
          }};
}

FlagGroup input_flags(Arguments& arguments) {
  InputArguments& input = arguments.input;
  return {
      "Input",
      {
          {"-p --prompt", "TEXT", "The text", text_source(input.texts, false)},
          {"-f --file", "FILE", "A UTF-8 file that holds it; - is standard input",
           text_source(input.texts, true)},
          {"--no-escape", "", "Keep \\n and the like as they are typed", set(input.escape, false)},
          {"-e --escape", "", "", set(input.escape, true)},
      }};
}

FlagGroup chat_flags(Arguments& arguments) {
  ChatArguments& chat = arguments.chat;
  const auto color = [&chat](const std::string& value) {
    chat.color = value.empty() ? true : parse_on_off(value);
  };
  const auto image = [&chat](const std::string& value) {
    for (const std::string& path : split_names(value)) chat.images.push_back(path);
  };
  return {
      "Chat",
      {
          {"-sys --system-prompt", "TEXT", "The system message", text(chat.system),
           "system message"},
          {"-sysf --system-prompt-file", "FILE", "A file that holds it", text(chat.system_file),
           "system message"},
          {"--image", "FILE", "A PNG, JPEG or WebP picture for the message; repeatable", image},
          {"-i --interactive", "", "Go on chatting after the answer", set(chat.interactive, true)},
          {"-if --interactive-first", "", "", set(chat.interactive, true)},
          {"-no-cnv --no-conversation", "", "Continue raw text, with no chat template",
           set(chat.conversation, false)},
          {"-cnv --conversation", "", "Chat even if the model has no template",
           set(chat.conversation, true)},
          {"-st --single-turn", "", "Leave after the first answer", set(chat.single_turn, true)},
          {"-co --color", "[on|off]", "Colour the prompt (default: on a terminal)", color},
      }};
}

FlagGroup full_context_flags(Arguments& arguments) {
  const auto shift = [&arguments](bool is_on) {
    return [&arguments, is_on](const std::string& /*value*/) {
      arguments.shifts_context = arguments.chat.drops_turns = is_on;
    };
  };
  const auto keep = [&arguments](const std::string& value) {
    arguments.kept_in_shift = parse_int(value);
    arguments.chat.keeps_first_turn = arguments.kept_in_shift != 0;
  };
  return {"When the context is full",
          {
              {"--context-shift", "", "The reply goes on, and old tokens are dropped", shift(true)},
              {"--no-context-shift", "", "The reply ends (default), and `run` drops no old turns",
               shift(false)},
              {"--keep", "N",
               "Never drop the first N tokens (-1: the prompt), or a chat's first turn", keep},
          }};
}

FlagGroup log_flags(Arguments& arguments) {
  return {"Log",
          {
              {"--log-file", "NAME", "Add the messages to this file too", text(arguments.log_file)},
              {"--log-disable", "", "Write no line for each request to the server",
               set(arguments.server.logs_requests, false)},
          }};
}

FlagGroup host_flags(Arguments& arguments) {
  return {"Several hosts",
          {{"--mpi", "", "Spread the layers over the processes that mpiexec starts",
            set(arguments.uses_mpi, true)}}};
}

FlagGroup template_flags(Arguments& arguments) {
  return {"Chat",
          {{"--chat-template", "NAME", "A built-in template, such as chatml, or Jinja source",
            text(arguments.load.chat_template), "chat template"},
           {"--chat-template-file", "FILE", "A Jinja template in place of the model's",
            file_text(arguments.load.chat_template, LineEnds::unchanged), "chat template"}}};
}

FlagGroup grammar_flags(Arguments& arguments) {
  Request& request = arguments.request;
  return {
      "Structured output",
      {
          {"--grammar", "GBNF", "A grammar that the reply must match", text(request.grammar),
           "grammar"},
          {"--grammar-file", "FILE", "A file that holds it", file_text(request.grammar), "grammar"},
          {"-j --json-schema", "JSON", "A JSON Schema that the reply must satisfy",
           text(request.json_schema), "JSON Schema"},
          {"-jf --json-schema-file", "FILE", "A file that holds it", file_text(request.json_schema),
           "JSON Schema"},
      }};
}

FlagGroup serve_flags(Arguments& arguments) {
  server::ServerOptions& server = arguments.server;
  const auto pooling = [&server](const std::string& value) {
    // A reranker is known by its classifier, so "rank" has nothing to change.
    server.pooling = value == "rank" ? std::nullopt : std::optional(parse_pooling(value));
  };
  const auto ping_interval = [&server](const std::string& value) {
    constexpr float kLongest = 1e6F;
    server.ping_seconds = std::clamp(parse_float(value), -1.0F, kLongest);
  };
  const auto folder = [&server](const std::string& value) {
    server.model_folder = {os::to_path(value), /*with_subfolders=*/true};
    std::error_code absent;
    if (!os::is_directory(server.model_folder.path, absent)) throw UsageError("a folder");
  };
  return {
      "Server",
      {
          {"--host", "HOST", "The address to listen on (default 127.0.0.1)", text(server.host)},
          {"--port", "N", "Default 8080; 0 takes a free one", whole(server.port, 0, 65535)},
          {"-to --timeout", "SECONDS", "Close a connection that is idle this long (default 60)",
           whole(server.idle_seconds, 1)},
          {"-a --alias", "NAME,...", "Names for the model beside it (default: its file's stem)",
           of_nearest_model(arguments.models, &ModelArgument::alias)},
          {"--models-dir", "FOLDER", "Serve the models in it and its subfolders, and the cache's",
           folder, "folder of models"},
          {"--manage-models", "", "Let Ollama's clients pull and delete the cache's models",
           set(server.manages_models, true)},
          {"--models-max", "N", "The most models loaded at once (default 0: as many as fit)",
           whole(server.pool.models, 0)},
          {"--sleep-idle-seconds", "N", "Unload a model that is idle this long (default -1: never)",
           whole(server.pool.idle_seconds, -1)},
          {"--api-key", "KEY,...", "Require one of these keys (default $SURI_API_KEY)",
           word_list(server.api_keys)},
          {"--api-key-file", "FILE", "The same, with one key a line", key_file(server.api_keys)},
          {"--allow-origin", "ORIGIN,...", "Let pages from these origins, or *, call the server",
           word_list(server.allowed_origins)},
          {"--no-local-apps", "", "Keep out pages from localhost, and desktop apps",
           set(server.allows_local_apps, false)},
          {"--allow-host", "NAME,...", "Accept these names, or *, in the Host header",
           word_list(server.allowed_hosts)},
          {"--pooling", "none|mean|cls|last|rank", "For embeddings (default: the model's)",
           pooling},
          {"--truncate", "", "Cut an input to embed or rank that is longer than the context",
           set(server.truncates_inputs, true)},
          {"--no-webui", "", "Serve no chat page", set(server.page, false)},
          {"--max-queue", "N", "The most requests running or waiting (default 1024)",
           whole(server.max_queue, 1)},
          {"--drain-timeout", "SECONDS", "Time for requests to end after a signal (default 30)",
           whole(server.drain_seconds, 0)},
          {"--sse-ping-interval", "SECONDS",
           "Ping a stream that is silent this long (default 15; -1 never)", ping_interval},
      }};
}

FlagGroup embed_flags(Arguments& arguments) {
  EmbedArguments& embed = arguments.embed;
  EmbeddingRequest& request = embed.request;
  const auto input_format = [&embed](const std::string& value) {
    embed.format = parse_input_format(value);
  };
  const auto output = [&embed](const std::string& value) {
    embed.output = value == kStandardStream ? std::nullopt : std::optional(value);
  };
  const auto pooling = [&request](const std::string& value) {
    request.pooling = parse_pooling(value);
  };
  const auto norm = [&request](const std::string& value) {
    if (value != "-1" && value != "2") throw UsageError("-1 for none or 2 for Euclidean");
    request.normalize = value == "2";
  };
  return {
      "Embedding",
      {
          {"--input-format", "KIND", "text, csv, tsv, json or jsonl (default: by extension)",
           input_format},
          {"--field", "NAME", "The column or JSON field to embed (default text)", text(embed.field),
           "field"},
          {"--prompt-name", "NAME", "The model's prompt to put before each text, such as query",
           text(request.prompt_name), "prompt name"},
          {"--no-parse-special", "", "Read a control token's name as plain text",
           set(request.parse_special, false)},
          {"-o --output", "OUTPUT", "JSON Lines, or a matrix if it is *.npy", output, "output"},
          {"--pooling", "none|mean|cls|last", "Default: the model's", pooling},
          {"--dimensions", "N", "Keep only the first N (default 0: all)",
           whole(request.dimensions, 0)},
          {"--no-normalize", "", "Do not scale vectors to length 1", set(request.normalize, false)},
          {"--embd-normalize", "-1|2", "", norm},
          {"--truncate", "", "Cut an input that is longer than the context",
           set(request.truncate, true)},
      }};
}

FlagGroup convert_flags(Arguments& arguments) {
  return {"Output",
          {{"--type --outtype", "TYPE", "Q8_0 (default), or any type of `suri quantize`",
            text(arguments.type), "type"}}};
}

FlagGroup tokenize_flags(Arguments& arguments) {
  TokenizeArguments& tokenize = arguments.tokenize;
  const auto standard_input = [&arguments](const std::string& /*value*/) {
    arguments.input.texts.push_back(TextSource::standard_input());
  };
  return {
      "Tokens",
      {
          {"--ids", "", "Print only the ids, as a JSON list", set(tokenize.ids_only, true)},
          {"--no-bos", "", "Add no token such as BOS", set(tokenize.options.add_special, false)},
          {"--no-parse-special", "", "Read a control token's name as plain text",
           set(tokenize.options.parse_special, false)},
          {"--show-count", "", "Also print the number of tokens", set(tokenize.show_count, true)},
          {"--stdin", "", "", standard_input},
      }};
}

FlagGroup perplexity_flags(Arguments& arguments) {
  return {"Perplexity",
          {
              {"-c --ctx-size", "N", "Tokens in a chunk (default 512)",
               whole(arguments.load.context, 0)},
              {"--chunks", "N", "The most chunks to score (default -1: all)",
               whole(arguments.chunks, -1)},
          }};
}

FlagGroup bench_flags(Arguments& arguments) {
  BenchArguments& bench = arguments.bench;
  const auto output = [&bench](const std::string& value) {
    if (value != "json" && value != "md") throw UsageError("json or md");
    bench.json = value == "json";
  };
  const auto mmap = [&arguments](const std::string& value) {
    arguments.load.mmap = parse_int(value, 0, 1) == 1;
  };
  return {
      "Tests",
      {
          {"-p --n-prompt", "N,...", "Prompt sizes (default 512)", list(bench.prompt_sizes, 0)},
          {"-n --n-gen", "N,...", "Steps to decode (default 128)", list(bench.generation_sizes, 0)},
          {"-d --n-depth", "N,...", "Tokens already in the context (default 0)",
           list(bench.depths, 0)},
          {"-t --threads", "N,...", "Default: one a physical core", list(bench.threads, -1)},
          {"--streams", "N,...", "Sequences that decode together (default 1)",
           list(bench.streams, 1)},
          {"-r --repetitions", "N", "Default 5", whole(bench.repetitions, 1)},
          {"-o --output", "md|json", "Default md", output},
          {"--profile", "", "Time each operation", set(arguments.load.profile, true)},
          {"--no-warmup", "", "Skip the untimed first run", set(bench.warm_up, false)},
          {"-mmp --mmap", "0|1", "", mmap},
      }};
}

}  // namespace suri::cli
