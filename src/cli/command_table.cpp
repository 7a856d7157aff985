#include "cli/command_table.h"

#include "base/format.h"
#include "cli/commands.h"
#include "cli/foreign_flags.h"
#include "cli/settings.h"

namespace suri::cli {

std::vector<Command> commands() {
  const std::string text = " --prompt --file --image";
  const std::string system = " --system-prompt --system-prompt-file";
  const std::string chat =
      system +
      " --image --chat-template --chat-template-file --chat-template-kwargs --conversation "
      "--reasoning --reasoning-effort --reasoning-budget --reasoning-format "
      "--reasoning-preserve --no-reasoning-preserve";
  const std::string adapters = " --lora --lora-scaled";
  const std::string model_edits =
      " --override-kv --rope-freq-base --rope-freq-scale --rope-scale --rope-scaling "
      "--yarn-orig-ctx";
  return {
      {"run",
       "Chat with a model, or answer one prompt",
       run_command,
       {source_flags, input_flags, chat_flags, template_flags, full_context_flags, load_flags,
        host_flags, sampling_flags, grammar_flags, kobold_flags}},
      {"serve",
       "Serve one or more models over HTTP",
       serve_command,
       {source_flags, serve_flags, log_flags, template_flags, full_context_flags, load_flags,
        host_flags, sampling_flags, grammar_flags, llama_server_flags, kobold_flags,
        kobold_server_flags},
       text + system + " --no-conversation"},
      {"embed",
       "Turn each line or record of a text into a vector",
       embed_command,
       {source_flags, input_flags, embed_flags, load_flags},
       chat},
      {"pull",
       "Download a model and print its path",
       pull_command,
       {source_flags},
       "--model-draft" + adapters},
      {"list", "List the models that have been downloaded or converted", list_command, {}},
      {"show", "Say what a model is, and what it can do", show_command, {}},
      {"rm", "Delete downloaded or converted models", rm_command, {}},
      {"ps", "List the models that a server has loaded", ps_command, {ps_flags}},
      {"convert",
       "Write a model as a GGUF file of one type",
       convert_command,
       {convert_flags},
       chat + model_edits + adapters + " --mmproj"},
      {"quantize",
       "Convert with llama-quantize's arguments, or with an importance matrix",
       quantize_command,
       {quantize_flags},
       chat + text + adapters +
           " --mmproj --rope-freq-base --rope-freq-scale --rope-scale --rope-scaling "
           "--yarn-orig-ctx"},
      {"imatrix",
       "Make an importance matrix from a text",
       imatrix_command,
       {source_flags, input_flags, imatrix_flags, load_flags},
       chat + adapters + " --model-draft --mmproj"},
      {"info", "Show a model's metadata and memory plan", info_command, {source_flags, load_flags}},
      {"tokenize",
       "Show the tokens of a text",
       tokenize_command,
       {source_flags, input_flags, tokenize_flags},
       chat},
      {"perplexity",
       "Measure how well a model predicts a text",
       perplexity_command,
       {source_flags, input_flags, perplexity_flags, load_flags},
       chat},
      {"bench",
       "Measure prefill and decode speed",
       bench_command,
       {source_flags, bench_flags, load_flags, host_flags},
       text + chat +
           " --model-draft --reverse-prompt --grammar --grammar-file --json-schema "
           "--json-schema-file"},
      {"check",
       "Compare a device's arithmetic with the reference's",
       check_command,
       {source_flags, load_flags},
       text + " --model-draft"},
      {"devices", "List the CPU and the GPUs", devices_command, {}},
  };
}

bool takes_no_model(const Command& command) {
  return command.function == devices_command || command.function == list_command ||
         command.function == ps_command;
}

std::string overview() {
  std::string text = "suri runs GGUF language models.\n\nUsage: suri COMMAND MODEL [OPTIONS]\n\n";
  for (const Command& command : commands()) {
    text += format("  {:<12}{}\n", command.name, command.summary);
  }
  return text +
         "\nMODEL is a GGUF file, a Hugging Face folder or owner/repo[:quant].\n"
         "`suri FILE.gguf` serves that model, and opens its chat page in a browser.\n"
         "`suri COMMAND --help` lists a command's options, and `suri --version` the version.\n";
}

}  // namespace suri::cli
