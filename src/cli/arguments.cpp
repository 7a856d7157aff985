// The only file that includes CLI11, which is slow to compile.
#include "cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "base/os/file_system.h"
#include "base/os/path.h"
#include "base/os/terminal.h"
#include "base/plain_text.h"
#include "cli/command_table.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/flags.h"
#include "cli/foreign_flags.h"
#include "cli/settings.h"
#include "cli/spellings.h"

namespace suri::cli {
namespace {

// llama.cpp's programs share these, so its users pass them everywhere. Every command but `rm`
// accepts them, except for those that it lists as refused.
constexpr GroupMaker kCommonGroups[] = {
    source_flags,   load_flags,    input_flags,        sampling_flags, chat_flags,
    template_flags, grammar_flags, full_context_flags, log_flags,      llama_flags};

/// llama-bench measures every value of these, where `bench` has one.
constexpr std::string_view kSingleInBench[] = {"--batch-size",   "--ubatch-size", "--gpu-layers",
                                               "--n-cpu-moe",    "--device",      "--cache-type-k",
                                               "--cache-type-v", "--mmap"};

/// Whether `word`, after a flag whose value is optional, is that value and not the model.
bool is_optional_value(const std::string& word) {
  return word == "auto" || parse_on_off(word) ||
         (!word.empty() && word.find_first_not_of("-0123456789,") == std::string::npos);
}

/// KoboldCpp takes its port after its model.
bool is_port(const std::string& word) {
  std::error_code absent;
  return !word.empty() && word.find_first_not_of("0123456789") == std::string::npos &&
         !os::exists(os::to_path(word), absent);
}

/// CLI11 rejects -ngl and reads -fit as -f it, so each flag is known to it by one long name, and
/// the other spellings are translated first.
class Parser {
 public:
  Parser(const Command& command, std::span<const std::string> words, Arguments& arguments)
      : app_(command.summary, "suri " + command.name),
        arguments_(arguments),
        refused_(split_words(command.refused, ' ')),
        is_bench_(command.function == bench_command),
        is_run_(command.function == run_command),
        is_serve_(command.function == serve_command),
        takes_text_(std::count(command.groups.begin(), command.groups.end(), input_flags) > 0),
        takes_many_models_(is_serve_ || is_bench_ || command.function == rm_command) {
    app_.formatter(std::make_shared<Formatter>());
    app_.allow_windows_style_options(false);  // or /models/a.gguf would be one on Windows
    if (command.function == rm_command || command.function == show_command) {
      add_positional("MODEL", "--model", "A name that `suri list` shows");
    } else if (!takes_no_model(command)) {
      const std::string more =
          command.function == serve_command ? "; or several, or none for the cache" : "";
      add_positional("MODEL", "--model",
                     "A GGUF file, a Hugging Face folder or owner/repo[:quant]" + more);
    }
    if (is_run_)
      app_.add_option("QUESTION", arguments.chat.question, "A message to answer, in place of -p");
    if (command.function == convert_command) {
      app_.add_option("OUTPUT", arguments.output, "The file to write")->required();
      add_positional("TYPE", "--type", "The same as --type");
    }
    if (command.function == quantize_command)
      app_.add_option("WORDS", arguments.quantize.words, kQuantizeWords)->required();
    for (const GroupMaker make : command.groups) add(make(arguments), true);
    if (command.function == rm_command) {
      // The common -i would seem to ask before deleting, and -f and -r would swallow a name.
      add(source_flags(arguments), false);
    } else {
      for (const GroupMaker make : kCommonGroups) add(make(arguments), false);
    }
    for (const Synonyms& synonyms : foreign_spellings()) add(synonyms);
    translated_ = translate(words);
  }

  /// Applies llama.cpp's variables, but for those that a flag overrides or that name the model.
  void read_variables() {
    std::vector<std::string> names;
    for (const auto& [name, spelling] : spellings_) {
      if (!is_refused(spelling.long_name) && !is_overridden(spelling.long_name))
        names.push_back(name);
    }
    variables_ = llama_variables(names);
    for (const FlagVariable& variable : variables_) {
      if (std::ranges::count(kModelFlags, variable.flag) == 0) apply(variable);
    }
  }

  /// False after printing the help.
  bool parse() {
    try {
      std::ranges::reverse(translated_);
      app_.parse(translated_);
      read_model_variables();
      if (!unknown_.empty() || !problems_.empty()) reject("");
      if (!used_variables_.empty()) note("using " + CLI::detail::join(used_variables_, ", "));
      return true;
    } catch (const CLI::CallForHelp&) {
      print(app_.help());
      return false;
    } catch (const CLI::ExtrasError&) {
      reject("unexpected argument \"" + app_.remaining().front() + "\"" +
             (takes_text_ ? "; a text goes in quotes after -p" : ""));
    } catch (const CLI::ParseError& error) {
      reject(error.what());
    }
  }

 private:
  /// Their variables count only if the command line has left room, so they are read last.
  static constexpr std::string_view kModelFlags[] = {"--hf-repo", "--hf-file", "--model",
                                                     "--models-dir", "--alias"};

  struct Spelling {
    std::string long_name;
    std::string_view value;
  };

  /// Shows a flag's spellings, which `add` stores as its option text, in place of its long name.
  class Formatter : public CLI::Formatter {
   public:
    Formatter() { column_width(40); }
    std::string make_option_name(const CLI::Option* option, bool positional) const override {
      const std::string& text = option->get_option_text();
      return text.empty() ? CLI::Formatter::make_option_name(option, positional) : text;
    }
    std::string make_option_opts(const CLI::Option* /*option*/) const override { return ""; }
  };

  CLI::callback_t callback_of(const std::string& long_name) {
    return [this, long_name](const CLI::results_t& values) {
      apply(long_name, values.back(), long_name);
      return true;
    };
  }

  bool is_refused(const std::string& name) const { return std::ranges::count(refused_, name) > 0; }

  /// Whether the command line gives this flag, or another that gives the same thing.
  bool is_overridden(const std::string& name) const {
    const char* thing = flags_.at(name).only_one;
    return std::ranges::any_of(given_, [&](const std::string& other) {
      const char* other_thing = flags_.at(other).only_one;
      return other == name ||
             (thing != nullptr && other_thing != nullptr && std::string_view(thing) == other_thing);
    });
  }

  void read_model_variables() {
    const auto read = [&](std::string_view flag) {
      const auto found = std::ranges::find(variables_, flag, &FlagVariable::flag);
      if (found != variables_.end()) apply(*found);
      return found != variables_.end();
    };
    const auto count_models = [&] {
      return std::ranges::count_if(
          arguments_.models, [](const ModelArgument& model) { return !model.source.empty(); });
    };
    if (count_models() == 0 && !given_.contains("--models-dir")) {
      if (read("--hf-repo")) {
        read("--hf-file");
      } else if (!read("--model")) {
        read("--models-dir");
      }
    }
    if (count_models() == 1) read("--alias");
  }

  void apply(const FlagVariable& variable) {
    used_variables_.push_back(variable.name);
    const Spelling& spelling = spellings_.at(variable.flag);
    if (!spelling.value.empty()) return apply(spelling.long_name, variable.value, variable.name);
    const std::optional<bool> is_on = parse_on_off(variable.value);
    if (!is_on) {
      throw UsageError(format("{} takes true or false, not \"{}\"", variable.name, variable.value));
    }
    // A switch that is turned off means its opposite, if it has one.
    const auto meant = spellings_.find(*is_on ? variable.flag : "--no" + variable.flag.substr(1));
    if (meant == spellings_.end() || is_refused(meant->second.long_name)) return;
    apply(meant->second.long_name, "", variable.name);
  }

  /// Errors speak of `origin`, which is the flag or a variable.
  void apply(const std::string& name, const std::string& value, const std::string& origin) {
    const Flag& flag = flags_.at(name);
    const bool asks_nothing = value.empty() && !flag.value.empty();
    if (!asks_nothing && is_refused(name)) {
      problems_.push_back("`" + app_.get_name() + "` cannot apply " + name);
      return;
    }
    if (flag.only_one != nullptr) claim(flag.only_one, name, value);
    if (is_bench_ && std::count(std::begin(kSingleInBench), std::end(kSingleInBench), name) > 0) {
      for (const std::string& item : split(value, ',')) claim("value of " + name, name, item);
    }
    if (flag.value == "FILE") arguments_.inputs.push_back(os::to_path(value));
    try {
      flag.set(value);
    } catch (const UsageError& expected) {
      problems_.push_back(origin + " takes " + expected.what() + ", not \"" + value + "\"");
    } catch (const UnsupportedFlag& reason) {
      problems_.push_back(format("{} cannot take effect ({})", origin, reason.what()));
    }
  }

  /// Refuses a second `thing`, unless it is the first once more.
  void claim(const std::string& thing, const std::string& name, const std::string& value) {
    // A type is the same in any letter case.
    const std::pair given(name, name == "--type" ? upper_case(value) : value);
    const auto& first = claims_.try_emplace(thing, given).first->second;
    if (first == given) return;
    reject(format("give one {}, not both {} \"{:.60}\" and {} \"{:.60}\"", thing, first.first,
                  first.second, name, value));
  }

  void add_positional(const char* name, const std::string& long_name, const std::string& help) {
    app_.add_option(name, callback_of(long_name), help);
  }

  void add(const FlagGroup& group, bool shown) {
    for (const Flag& flag : group.flags) {
      std::vector<std::string> names = split(flag.names, ' ');
      std::erase_if(names, [&](const std::string& name) { return spellings_.contains(name); });
      const auto long_name = std::find_if(names.begin(), names.end(),
                                          [](const std::string& n) { return n.starts_with("--"); });
      if (long_name == names.end()) continue;
      for (const std::string& name : names) spellings_[name] = {*long_name, flag.value};
      names_.insert(names_.end(), names.begin(), names.end());
      flags_.emplace(*long_name, flag);
      app_.add_option(*long_name, callback_of(*long_name), std::string(flag.help))
          ->trigger_on_parse()
          ->option_text(CLI::detail::join(names, ", ") + " " + std::string(flag.value))
          ->group(shown && !flag.help.empty() ? group.title : "");
    }
  }

  void add(const Synonyms& synonyms) {
    const auto known = spellings_.find(std::string(synonyms.flag));
    if (known == spellings_.end()) return;
    for (const std::string& name : split(synonyms.spellings, ' ')) {
      if (spellings_.emplace(name, known->second).second) names_.push_back(name);
    }
  }

  void note_unknown(const std::string& name) {
    const std::string nearest = nearest_flag(name, names_);
    const std::string text =
        nearest.empty() ? name : format("{} (did you mean {}?)", name, nearest);
    if (std::ranges::count(unknown_, text) == 0) unknown_.push_back(text);
  }

  /// Turns every flag into two words, its long name and its value, which a switch leaves empty.
  std::vector<std::string> translate(std::span<const std::string> words) {
    std::vector<std::string> result;
    // CLI11 reads positional words last, and the order of several models matters.
    const auto add_word = [&](const std::string& word) {
      if (is_run_ && (given_.contains("--model") || given_.contains("--hf-repo")))
        return arguments_.chat.question.push_back(word);
      if (takes_many_models_)
        result.emplace_back(is_serve_ && is_port(word) ? "--port" : "--model");
      result.push_back(word);
    };
    for (auto word = words.begin(); word != words.end(); ++word) {
      if (*word == "--") {
        if (!takes_many_models_) result.push_back(*word);
        std::for_each(word + 1, words.end(), add_word);
        break;
      }
      if (!word->starts_with('-')) {
        add_word(*word);
        continue;
      }
      if (*word == "-h" || *word == "--help") {
        result.push_back(*word);
        continue;
      }
      const size_t equals = word->find('=');
      std::string name = word->substr(0, equals);
      std::replace(name.begin(), name.end(), '_', '-');
      const auto found = spellings_.find(name);
      const bool has_next = word + 1 != words.end();
      if (found == spellings_.end()) {
        note_unknown(name);
        // What follows may be its value, which is not to be reported as well.
        if (equals == std::string::npos && has_next &&
            (!word[1].starts_with('-') || is_number(word[1])))
          ++word;
        continue;
      }
      const Spelling& spelling = found->second;
      given_.insert(spelling.long_name);
      std::string value;
      if (equals != std::string::npos) {
        if (spelling.value.empty()) reject(name + " takes no value");
        value = word->substr(equals + 1);
      } else if (spelling.value.starts_with('[')) {
        if (has_next && is_optional_value(word[1])) value = *++word;
      } else if (!spelling.value.empty()) {
        if (!has_next) reject(name + " needs a value");
        value = *++word;
      }
      const bool takes_several = spelling.value.find(" ...") != std::string_view::npos;
      while (takes_several && word + 1 != words.end() && continues_value(word[1])) {
        value += " " + *++word;
      }
      // Older versions of llama.cpp take the scale as a word of its own.
      if (spelling.long_name == "--lora-scaled" && word + 1 != words.end() && is_number(word[1]))
        value += ":" + *++word;
      result.push_back(spelling.long_name);
      result.push_back(value);
    }
    return result;
  }

  /// Throws one error for all that is wrong so far, and `problem` unless that is empty.
  [[noreturn]] void reject(const std::string& problem) const {
    std::string text;
    if (!unknown_.empty()) {
      text = format("unknown option{} {}; ", unknown_.size() > 1 ? "s" : "",
                    CLI::detail::join(unknown_, ", "));
    }
    for (const std::string& earlier : problems_) text += earlier + "; ";
    if (!problem.empty()) text += problem + "; ";
    throw UsageError(text + "see `" + app_.get_name() + " --help`");
  }

  CLI::App app_;
  Arguments& arguments_;
  std::vector<std::string> refused_;
  bool is_bench_;
  bool is_run_;
  bool is_serve_;
  bool takes_text_;
  bool takes_many_models_;
  std::map<std::string, Spelling> spellings_;
  /// Their keys, with the command's own first.
  std::vector<std::string> names_;
  /// By long name.
  std::map<std::string, Flag> flags_;
  /// The flag and the value that first gave each thing of which there can be only one.
  std::map<std::string, std::pair<std::string, std::string>> claims_;
  std::vector<std::string> translated_;
  /// The long names of the flags on the command line.
  std::set<std::string> given_;
  std::vector<FlagVariable> variables_;
  std::vector<std::string> used_variables_;
  std::vector<std::string> unknown_;
  std::vector<std::string> problems_;
};

/// A source may be a path, or a folder with ":TYPE" after it.
void add_model_input(const std::string& source, InputFiles& inputs) {
  inputs.push_back(os::to_path(source));
  // What comes before a drive's colon is no folder.
  const size_t colon = source.rfind(':');
  if (colon != 1 || !inputs.back().has_root_name())
    inputs.push_back(os::to_path(source.substr(0, colon)));
}

/// Completes each model's source, and checks how many there are.
void settle_models(const Command& command, Arguments& arguments) {
  std::vector<ModelArgument>& models = arguments.models;
  // An alias that no model follows renames the last.
  while (!models.empty() && models.back().source.empty()) {
    const ModelArgument rest = std::move(models.back());
    models.pop_back();
    if (models.empty()) throw UsageError("-a and -hff need a model; add -m");
    if (!rest.alias.empty()) models.back().alias = rest.alias;
    if (rest.hub_file.empty()) continue;
    if (!models.back().hub_file.empty()) throw UsageError("give one -hff for each model");
    models.back().hub_file = rest.hub_file;
  }
  for (ModelArgument& model : models) {
    if (model.source.empty()) throw UsageError("give one -a and one -hff for each model");
    add_model_input(model.source, arguments.inputs);
    if (!model.hub_file.empty()) model.source += ":" + model.hub_file;
  }
  if (command.function == serve_command || takes_no_model(command)) return;
  if (models.empty()) {
    throw UsageError("no model was given; name a GGUF file, a folder or owner/repo[:quant]");
  }
  if (command.function == rm_command) return;
  arguments.model = models.front().source;
  for (const ModelArgument& other : models) {
    if (other.source == arguments.model || command.function == bench_command) continue;
    throw UsageError(
        format("give one model, not both \"{}\" and \"{}\"", arguments.model, other.source));
  }
}

void read_escapes(Arguments& arguments) {
  for (TextSource& text : arguments.input.texts) {
    if (!text.is_file) text.value = unescape(text.value);
  }
  if (arguments.chat.system) arguments.chat.system = unescape(*arguments.chat.system);
  Request& request = arguments.request;
  for (auto* texts : {&request.stop, &request.sampling.dry_sequence_breakers}) {
    for (std::string& text : *texts) text = unescape(text);
  }
}

/// A variable that is exported for one command must not break the others.
void read_variables_for(const Command& command, Parser& parser, Arguments& arguments) {
  const bool generates = command.function == run_command || command.function == serve_command;
  // llama.cpp's come first, so that suri's own win.
  if (generates || command.function == info_command) parser.read_variables();
  if (generates) read_sampling_variables(arguments);
  if (std::ranges::count(command.groups, &load_flags) == 0) return;
  read_load_variables(arguments);
  if (command.refused.find("--model-draft") == std::string::npos &&
      command.function != embed_command)
    return;
  arguments.load.draft_model = LoadOptions().draft_model;
  arguments.load.draft_tokens = LoadOptions().draft_tokens;
}

/// `from_variables` is what `load` held before the flags were read.
void settle_projector(const Command& command, const LoadOptions& from_variables,
                      LoadOptions& load) {
  constexpr CommandFunction kTextOnly[] = {bench_command, embed_command, perplexity_command,
                                           tokenize_command};
  if (std::ranges::count(kTextOnly, command.function) > 0) {
    load.vision = false;
    load.projector.clear();
  } else if (load.projector != from_variables.projector) {
    // --mmproj wins over SURI_VISION, and --no-mmproj over SURI_PROJECTOR.
    load.vision |= !from_variables.vision && !load.projector.empty();
  } else if (from_variables.vision && !load.vision) {
    load.projector.clear();
  }
}

}  // namespace

CommandFunction parse_command_line(const std::vector<std::string>& words, Arguments& arguments) {
  if (words.empty()) throw UsageError("no command was given; see `suri --help`");
  const std::string& name = words.front();
  if (name == "help" && words.size() > 1 && words[1] != "help") {
    return parse_command_line({words[1], "--help"}, arguments);
  }
  if (name == "--help" || name == "-h" || name == "help") {
    print(overview());
    return nullptr;
  }
  if (name == "--version") {
    print("suri " + std::string(version()) + "\n");
    return nullptr;
  }
  for (const Command& command : commands()) {
    if (command.name != name) continue;
    Parser parser(command, std::span(words).subspan(1), arguments);
    if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") == 0)
      read_variables_for(command, parser, arguments);
    if (command.function == perplexity_command) arguments.load.context = 512;
    const LoadOptions from_variables = arguments.load;
    if (!parser.parse()) return nullptr;
    settle_foreign_flags(arguments);
    add_model_input(arguments.load.projector, arguments.inputs);
    settle_projector(command, from_variables, arguments.load);
    settle_models(command, arguments);
    add_model_input(arguments.load.draft_model, arguments.inputs);
    for (Adapter& adapter : arguments.load.adapters) {
      add_model_input(adapter.source, arguments.inputs);
      adapter.scale = arguments.adapter_factor == 0 ? 0 : adapter.scale * arguments.adapter_factor;
    }
    arguments.inputs.emplace_back(os::path_of(os::Stream::input));
    if (!arguments.request.grammar.empty() && !arguments.request.json_schema.empty()) {
      throw UsageError("give either a grammar or a JSON Schema, not both");
    }
    if (arguments.input.escape) read_escapes(arguments);
    return command.function;
  }
  if (name.starts_with('-')) {
    throw UsageError("a command comes first, as in `suri run " + name + " ...`; see `suri --help`");
  }
  throw UsageError("unknown command \"" + name + "\"; see `suri --help`");
}

}  // namespace suri::cli
