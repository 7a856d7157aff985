#include "cli/foreign_flags.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/os/process.h"
#include "cli/flag_values.h"
#include "cli/tensor_placement.h"
#include "server/http/json.h"
#include "server/http/json_text.h"

namespace suri::cli {
namespace {

using FlagValue = const std::string&;

constexpr Synonyms kForeignSpellings[] = {
    {"--batch-size", "--batchsize"},
    {"--cache-tokens", "--paralleltotalcontext --parallel-total-context"},
    {"--chat-template-file", "--jinjatemplate"},
    {"--chat-template-kwargs", "--jinja-kwargs --jinjakwargs"},
    {"--draft-max", "--spec-draft-n-max --draftamount"},
    {"--log-disable", "--quiet"},
    {"--main-gpu", "--maingpu"},
    {"--max-queue", "--queuelimit"},
    {"--mlock", "--usemlock"},
    {"--mmap", "--usemmap"},
    {"--model-draft", "--spec-draft-model --spec-draft-hf -hfd -hfrd --hf-repo-draft --draftmodel"},
    {"--no-context-shift", "--noshift"},
    {"--no-mmap", "--nommap"},
    {"--no-mmproj-offload", "--mmprojcpu"},
    {"--no-webui", "--no-ui"},
    {"--override-kv", "--overridekv"},
    {"--override-tensor", "--overridetensors"},
    {"--parallel", "--parallelrequests --continuous-batching --contbatch"},
    {"--predict", "--defaultgenamt"},
    {"--reasoning-effort", "--reasoningeffort"},
    {"--split-mode", "--splitmode"},
    {"--tensor-split", "--tensorsplit"},
    {"--ubatch-size", "--ubatchsize"},
};

void ignore_flag(FlagValue /*value*/) {}

struct RefusedFlags {
  /// Commas separate the flags, so that each is refused under its own name.
  std::string_view names;
  std::string_view value;
  const char* reason;
  /// The value that asks for nothing, if there is one.
  const char* neutral = nullptr;
};

FlagGroup with_refusals(std::vector<Flag> flags, std::span<const RefusedFlags> rows) {
  for (const RefusedFlags& row : rows) {
    const auto refuse = [&row](FlagValue value) {
      const bool is_neutral =
          row.neutral != nullptr &&
          (value == row.neutral || (is_number(value) && is_number(row.neutral) &&
                                    parse_float(value) == parse_float(row.neutral)));
      if (!is_neutral) throw UnsupportedFlag(row.reason);
    };
    for (std::string_view rest = row.names; !rest.empty();) {
      const std::string_view names = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(names.size() + 1, rest.size()));
      flags.push_back({trim(names), row.value, "", refuse});
    }
  }
  return {"", std::move(flags)};
}

constexpr const char* kUseProxy = "put a proxy in front of the server";
constexpr const char* kNoOwnTools = "the server runs no tools itself";

constexpr RefusedFlags kRefusedOfLlama[] = {
    {"--adaptive-target", "X", "there is no adaptive-p sampler", "-1"},
    {"--audio, --video", "NAME", "suri reads only text and images"},
    {"-bf --binary-file", "NAME", "a prompt is UTF-8 text; use -f"},
    {"-cl --cache-list", "", "use `suri list`"},
    {"--control-vector, --control-vector-scaled, --control-vector-layer-range", "VALUE ...",
     "there are no control vectors"},
    {"-gan --grp-attn-n", "N", "there is no self-extend; use --rope-scaling", "1"},
    {"--in-prefix, --in-suffix", "TEXT", "use --chat-template-file", ""},
    {"--in-prefix-bos", "", "use --chat-template-file"},
    {"--kv-unified-per-slot", "N", "use -c, which is the context of each request"},
    {"--list-devices", "", "use `suri devices`"},
    {"--log-prompts-dir", "NAME", "prompts are never logged"},
    {"-mu --model-url, -mmu --mmproj-url, -dr --docker-repo", "NAME",
     "download the file, or name it as owner/repo:file"},
    {"-ncffn --n-cpu-ffn --ffncpu", "N", "use -ngl, or --n-cpu-moe for experts", "0"},
    {"--no-jinja", "", "every template is Jinja; --chat-template NAME picks a built-in one"},
    {"--reasoning-budget-message", "TEXT", "a thought is closed with no message", ""},
    {"--rpc", "SERVERS", "use --mpi to spread a model over several hosts", ""},
    {"--shard --ple", "NAME", "keep a model's parts in one folder"},
    {"--skip-chat-parsing", "", "--reasoning-format none leaves thoughts in the content"},
    {"--yarn-attn-factor, --yarn-beta-fast, --yarn-beta-slow, --yarn-ext-factor", "X",
     "YaRN's settings are the file's, which --override-kv replaces", "-1"},
};

constexpr RefusedFlags kRefusedOfLlamaServer[] = {
    {"-ag --agent, --ui-mcp-proxy --webui-mcp-proxy", "", kNoOwnTools},
    {"--api-prefix, --ssl-cert-file, --ssl-key-file", "NAME", kUseProxy, ""},
    {"--embd-normalize", "N", "send embd_normalize in the request", "2"},
    {"--embd-gemma-default, --fim-qwen-1.5b-default, --fim-qwen-3b-default, --fim-qwen-7b-default, "
     "--fim-qwen-7b-spec, --fim-qwen-14b-spec, --fim-qwen-30b-default, --gpt-oss-20b-default, "
     "--gpt-oss-120b-default, --vision-gemma-4b-default, --vision-gemma-12b-default",
     "", "name the model with -hf owner/repo, and give the --port that your client expects"},
    {"--media-path", "NAME", "requests hold their images in base64"},
    {"--models-preset", "NAME", "every flag applies to every model; use --models-dir"},
    {"--no-models-autoload", "", "a model is loaded when a request names it"},
    {"--no-prefill-assistant", "", "send add_generation_prompt in the request"},
    {"--path", "NAME", "the only page is suri's own", ""},
    {"--spm-infill", "", "the prefix always comes before the suffix"},
    {"--tools, --mcp-servers-config, --mcp-servers-json", "VALUE", kNoOwnTools},
    {"--ui-config --webui-config, --ui-config-file --webui-config-file", "VALUE",
     "the chat page starts from the server's own defaults"},
};

constexpr RefusedFlags kRefusedOfKobold[] = {
    {"--benchmark", "", "use `suri bench`"},
    {"--chatcompletionsadapter", "NAME", "use --chat-template-file", "AutoGuess"},
    {"--cli", "", "`suri run MODEL` chats in the terminal"},
    {"--config", "NAME", "give the settings of a .kcpps file as flags"},
    {"--enableguidance", "", "there are no negative prompts"},
    {"--gendefaults", "JSON", "give each as a flag, such as --temp", ""},
    {"--genlimit --promptlimit", "N", "-n sets the default, which a request may raise", "0"},
    {"--moeexperts", "N", "use --override-kv ARCHITECTURE.expert_used_count=int:N", "-1"},
    {"--overridenativecontext", "N", "use --rope-scaling", "0"},
    {"--visionmaxres", "N", "use --image-max-tokens"},
};

constexpr RefusedFlags kRefusedOfKoboldServer[] = {
    {"--admin, --routermode", "", "use --models-dir, and name the model in each request"},
    {"--embeddingsmodel", "NAME", "serve it as a second model, with -m"},
    {"--onready", "COMMAND", "wait for /health in a script"},
    {"--preloadstory, --savedatafile", "NAME", "the server keeps no stories"},
    {"--ratelimit", "SECONDS", kUseProxy, "0"},
    {"--remotetunnel", "", kUseProxy},
    {"--sdmodel, --ttsmodel, --whispermodel", "NAME", "there is no drawing or speech"},
    {"--ssl", "NAME ...", kUseProxy},
    {"--websearch", "", kNoOwnTools},
};

Setter load_mode(LoadOptions& load) {
  return [&load](FlagValue mode) {
    constexpr std::array kModes = {"auto", "none", "mmap", "mlock", "mmap+mlock", "dio"};
    if (std::ranges::count(kModes, mode) == 0) {
      throw UsageError("auto, none, mmap, mlock, mmap+mlock or dio");
    }
    load.mmap = mode == "auto" || mode.starts_with("mmap");
    load.mlock = mode.ends_with("mlock");
  };
}

/// KoboldCpp does without a GPU that it cannot find, as "auto" does. Numbers ask for some by name.
Setter kobold_gpu(LoadOptions& load, const char* kind) {
  return [&load, kind](FlagValue words) {
    std::string names;
    for (const std::string& word : split_words(words, ' ')) {
      if (word == "rowsplit") throw UnsupportedFlag("GPUs take whole layers; leave out rowsplit");
      if (!is_number(word)) continue;
      names += format("{}{}:{}", names.empty() ? "" : ",", kind, parse_int(word, 0));
    }
    if (!names.empty()) load.device = names;
  };
}

/// It takes a platform and one of its devices. suri's numbers run on through all the platforms, so
/// only the first platform's are the same.
Setter kobold_opencl(LoadOptions& load) {
  return [&load](FlagValue words) {
    const std::vector<std::string> numbers = split_words(words, ' ');
    load.device = "opencl";
    if (numbers.empty()) return;
    if (numbers.size() != 2) throw UsageError("a platform's number and a device's");
    const int device = parse_int(numbers.back(), 0);
    if (parse_int(numbers.front(), 0) == 0) load.device = format("opencl:{}", device);
  };
}

Setter kobold_cache_type(LoadOptions& load) {
  return [&load](FlagValue level) {
    constexpr std::array kTypes = {"f16", "q8_0", "q4_0", "bf16"};
    load.cache_type_k = load.cache_type_v =
        is_number(level) ? kTypes[parse_int(level, 0, std::ssize(kTypes) - 1)] : level;
  };
}

/// Its -1 leaves the number to the model, as suri's 0 does.
Setter kobold_image_tokens(int& tokens) {
  return [&tokens](FlagValue count) { tokens = std::max(parse_int(count), 0); };
}

Setter kobold_rope(LoadOptions& load) {
  return [&load](FlagValue words) {
    const std::vector<std::string> numbers = split_words(words, ' ');
    if (numbers.empty() || numbers.size() > 2) throw UsageError("a scale and a base");
    // A scale of zero leaves both to the model.
    if (parse_float(numbers.front()) <= 0) return;
    constexpr float kUsualBase = 10000;
    load.rope_freq_scale = parse_float(numbers.front());
    load.rope_freq_base = numbers.size() > 1 ? parse_float(numbers.back()) : kUsualBase;
  };
}

/// Templates have several names for it. Those that `kwargs` gives stay as they are.
std::string with_reasoning_preserved(const std::string& kwargs, bool preserves) {
  if (!kwargs.empty() && !server::is_json_object(kwargs)) return kwargs;  // loading refuses it
  const server::Field given = server::Field::parse(kwargs.empty() ? "{}" : kwargs);
  auto variables = server::JsonText::verbatim(given.object_text());
  for (const std::string_view name :
       {"preserve_thinking", "clear_thinking", "drop_thinking", "truncate_history_thinking"}) {
    if (!given[name]) variables.set(name, name.starts_with("preserve") == preserves);
  }
  return variables.str();
}

}  // namespace

std::span<const Synonyms> foreign_spellings() { return kForeignSpellings; }

FlagGroup llama_flags(Arguments& arguments) {
  const auto speculation = [&arguments](FlagValue kind) {
    // Any other kind guesses as suri chooses to, which cannot change an answer.
    if (kind == "none") arguments.load.draft_tokens = 0;
  };
  const auto token = [](FlagValue value) {
    os::set_environment_variable("HF_TOKEN", value.c_str());
  };
  return with_refusals(
      {
          {"-hft --hf-token", "TOKEN", "", token},
          {"-lm --load-mode", "MODE", "", load_mode(arguments.load)},
          {"--spec-type", "KIND", "", speculation},
          {"--reasoning-preserve", "", "",
           [&arguments](FlagValue) { arguments.preserves_reasoning = true; }},
          {"--no-reasoning-preserve", "", "",
           [&arguments](FlagValue) { arguments.preserves_reasoning = false; }},
          // What is always on, or always off.
          {"--jinja -cb --cont-batching -nocb --no-cont-batching -kvu --kv-unified -no-kvu "
           "--no-kv-unified --embedding --embeddings --reranking --rerank --metrics --slots "
           "--no-webui --no-skip-chat-parsing",
           "", "", ignore_flag},
          // What is shown.
          {"--display-prompt --no-display-prompt --verbose-prompt --simple-io -mli "
           "--multiline-input --perf --no-perf --show-timings --no-show-timings -v --verbose "
           "--log-verbose --progress --log-prefix --no-log-prefix --log-timestamps "
           "--no-log-timestamps --log-jsonl --no-log-jsonl",
           "", "", ignore_flag},
          {"-lv --verbosity --log-verbosity -ptc --print-token-count", "N", "", ignore_flag},
          {"--log-colors", "[on|off]", "", ignore_flag},
          // Threads, memory and caches, which suri arranges itself.
          {"--warmup --no-warmup -kvo --kv-offload -nkvo --no-kv-offload "
           "--repack -nr --no-repack --no-host --swa-full --check-tensors -dio "
           "--direct-io -ndio --no-direct-io -bs --backend-sampling --cache-idle-slots "
           "--no-cache-idle-slots",
           "", "", ignore_flag},
          {"-tb --threads-batch --threads-http -C --cpu-mask -Cr --cpu-range --cpu-strict --poll "
           "--prio -Cb --cpu-mask-batch -Crb --cpu-range-batch --cpu-strict-batch --poll-batch "
           "--prio-batch --numa -fitt --fit-target -fitc --fit-ctx "
           "-lzm --lazy-mode --moe-cache-mib --moe-cache-cpu-share --cache-reuse -cram --cache-ram "
           "-ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step -dt "
           "--defrag-thold -sps --slot-prompt-similarity --mtmd-batch-max-tokens",
           "VALUE", "", ignore_flag},
          {"-fit --fit", "[on|off]", "", ignore_flag},
          // How guesses are made.
          {"--spec-default --spec-draft-cpu-moe -cmoed --cpu-moe-draft "
           "--spec-draft-backend-sampling --no-spec-draft-backend-sampling",
           "", "", ignore_flag},
          {"--draft-min --draft-n-min --spec-draft-n-min --draft-p-min --spec-draft-p-min "
           "--draft-p-split --spec-draft-p-split -ngld --gpu-layers-draft --n-gpu-layers-draft "
           "--spec-draft-ngl -devd --device-draft --spec-draft-device -cd --ctx-size-draft -td "
           "--threads-draft --spec-draft-threads -tbd --threads-batch-draft -ctkd "
           "--cache-type-k-draft --spec-draft-type-k -ctvd --cache-type-v-draft "
           "--spec-draft-type-v -otd --override-tensor-draft -ncmoed --n-cpu-moe-draft "
           "--spec-draft-n-cpu-moe --spec-draft-n-ubatch --spec-draft-sampling -lcs "
           "--lookup-cache-static -lcd --lookup-cache-dynamic --spec-ngram-size-n "
           "--spec-ngram-size-m --spec-ngram-min-hits --spec-ngram-mod-n-min "
           "--spec-ngram-mod-n-max --spec-ngram-mod-n-match --spec-ngram-simple-size-n "
           "--spec-ngram-simple-size-m --spec-ngram-simple-min-hits --spec-ngram-map-k-size-n "
           "--spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits --spec-ngram-map-k4v-size-n "
           "--spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits --spec-draft-threads-batch "
           "--spec-draft-override-tensor --spec-draft-ncmoe",
           "VALUE", "", ignore_flag},
          // These only tune what is refused.
          {"--adaptive-decay -gaw --grp-attn-w", "VALUE", "", ignore_flag},
      },
      kRefusedOfLlama);
}

FlagGroup llama_server_flags(Arguments& arguments) {
  server::ServerOptions& server = arguments.server;
  // Its list is all that is let in, and "localhost" stands for the server's own page.
  const auto origins = [&server](FlagValue list) {
    server.allows_local_apps = false;
    for (const std::string& origin : split_words(list, ',')) {
      if (origin != "localhost") server.allowed_origins.push_back(origin);
    }
  };
  Request& request = arguments.request;
  return with_refusals(
      {
          {"--cors-origins", "ORIGIN,...", "", origins},
          {"--ui --webui", "", "", [&server](FlagValue) { server.page = true; }},
          {"--cache-prompt", "", "", [&request](FlagValue) { request.cache_prompt = true; }},
          {"--no-cache-prompt", "", "", [&request](FlagValue) { request.cache_prompt = false; }},
          {"--props --no-slots --reuse-port --models-autoload --prefill-assistant "
           "--cors-credentials --no-cors-credentials -no-ag --no-agent --no-ui-mcp-proxy "
           "--no-webui-mcp-proxy",
           "", "", ignore_flag},
          {"--tags --cors-methods --cors-headers --models-memory-margin", "VALUE", "", ignore_flag},
      },
      kRefusedOfLlamaServer);
}

FlagGroup kobold_flags(Arguments& arguments) {
  LoadOptions& load = arguments.load;
  const auto experts = [&load](FlagValue layers) {
    load.cpu_expert_layers = layers.empty() ? -1 : parse_int(layers, 0);
  };
  const auto no_bos = [&load](FlagValue) {
    load.overrides.emplace_back("tokenizer.ggml.add_bos_token=bool:false");
  };
  return with_refusals(
      {
          {"--usecuda --usecublas", "[WORD ...]", "", kobold_gpu(load, "cuda")},
          {"--usevulkan", "[N ...]", "", kobold_gpu(load, "vulkan")},
          {"--useclblast", "[N ...]", "", kobold_opencl(load)},
          {"--usecpu --failsafe", "", "", [&load](FlagValue) { load.device = "cpu"; }},
          {"--moecpu", "[N]", "", experts},
          {"--quantkv", "LEVEL", "", kobold_cache_type(load)},
          {"--ropeconfig", "SCALE ...", "", kobold_rope(load)},
          {"--nobostoken", "", "", no_bos},
          {"--visionmintokens", "N", "", kobold_image_tokens(load.image_min_tokens)},
          {"--visionmaxtokens", "N", "", kobold_image_tokens(load.image_max_tokens)},
          {"--jinjathink", "MODE", "",
           [&load](FlagValue mode) { load.reasoning = mode == "default" ? "auto" : mode; }},
          {"--loramult", "X", "",
           [&arguments](FlagValue factor) { arguments.adapter_factor *= parse_float(factor); }},
          {"--flashattention --noflashattention --noblas --noavx2 --nommq --lowvram --autofit "
           "--highpriority --foreground --nofastforward --smartcontext --useswa --usemtp "
           "--jinja-tools --skiplauncher --skiplaunch --nocertify --jinjatools --noswa -nofa "
           "--no-flash-attn --usedirectio --directio --nopipelineparallel --ignoremissing",
           "", "", ignore_flag},
          {"--blasthreads --draftgpulayers", "N", "", ignore_flag},
          {"--batchthreads --threadsbatch --autofitpadding --swapadding --lazymode --moecache",
           "VALUE", "", ignore_flag},
          {"--draftgpusplit", "X ...", "", ignore_flag},
          {"--debugmode --smartcache --usehipblas", "[N ...]", "", ignore_flag},
      },
      kRefusedOfKobold);
}

FlagGroup kobold_server_flags(Arguments& arguments) {
  // Unlike --api-key, it takes a comma for a part of the key.
  const auto password = [&arguments](FlagValue key) {
    if (key.empty()) throw UsageError("a key that is not empty");
    arguments.server.api_keys.push_back(key);
  };
  return with_refusals(
      {
          {"--password", "KEY", "", password},
          {"--launch", "", "", [&arguments](FlagValue) { arguments.opens_browser = true; }},
          {"--reqtimeout", "SECONDS", "", ignore_flag},
          {"--multiuser", "[N]", "", ignore_flag},
      },
      kRefusedOfKoboldServer);
}

bool continues_value(const std::string& word) {
  constexpr std::array kGpuWords = {"normal", "lowvram", "all", "mmq", "nommq", "rowsplit"};
  return is_number(word) || std::ranges::count(kGpuWords, word) > 0;
}

void settle_foreign_flags(Arguments& arguments) {
  LoadOptions& load = arguments.load;
  const int layers = cpu_expert_layers_of(arguments.tensor_placements);
  if (load.cpu_expert_layers >= 0 && (layers < 0 || layers > load.cpu_expert_layers)) {
    load.cpu_expert_layers = layers;
  }
  if (arguments.preserves_reasoning) {
    load.chat_template_kwargs =
        with_reasoning_preserved(load.chat_template_kwargs, *arguments.preserves_reasoning);
  }
}

}  // namespace suri::cli
