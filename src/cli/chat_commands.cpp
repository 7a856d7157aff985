#include "cli/chat_commands.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/os/path.h"
#include "base/plain_text.h"
#include "cli/chat_file.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/input.h"
#include "cli/loading.h"
#include "cli/typed_paths.h"
#include "server/models/abilities.h"

namespace suri::cli {
namespace {

constexpr const char* kBlanks = " \t\n";

/// The first word, and what follows it without the blanks around that.
std::pair<std::string, std::string> split_first_word(std::string_view text) {
  const size_t end = std::min(text.find_first_of(kBlanks), text.size());
  std::string_view rest = text.substr(std::min(text.find_first_not_of(kBlanks, end), text.size()));
  rest = rest.substr(0, rest.find_last_not_of(kBlanks) + 1);
  return {std::string(text.substr(0, end)), std::string(rest)};
}

std::string without_quotes(const std::string& text) {
  const bool is_quoted = text.starts_with('"') && text.find('"', 1) == text.size() - 1;
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

bool is_among(std::string_view words, const std::string& word) {
  return std::ranges::count(split_words(words, ' '), word) > 0;
}

void note_lines(std::string_view text) {
  for (const std::string& line : split(text, '\n')) note(line);
}

std::string one_typed_path(const std::string& argument) {
  const std::vector<std::string> paths = typed_paths(argument);
  if (paths.size() != 1) throw Error("give one file; a name with spaces goes in quotes");
  return paths.front();
}

void set_system(Dialogue& dialogue, const std::string& argument) {
  std::optional<std::string>& system = dialogue.conversation.system;
  if (argument.empty()) return note_lines(system.value_or("There is no system message."));
  const std::string text = without_quotes(argument);
  system = text.empty() ? std::nullopt : std::optional(text);
  note(system ? "The system message is set." : "There is no system message now.");
}

void set_thinking(Dialogue& dialogue, const std::string& argument) {
  Conversation& conversation = dialogue.conversation;
  const std::string level = argument.empty() ? "on" : lower_case(argument);
  const bool is_effort = is_among("low medium high", level);
  const std::optional<bool> is_on = is_effort ? true : parse_on_off(level);
  if (!is_on && level != "auto")
    fail("/think takes on, off, low, medium, high or auto, not \"{}\"", argument);
  if (is_on.value_or(false) &&
      !(conversation.is_templated() && server::Abilities::of(dialogue.model.vocabulary()).thinks)) {
    throw Error("this chat has no template that lets the model think");
  }
  conversation.thinking = is_on;
  conversation.reasoning_effort = is_effort ? level : "";
  note("Thinking is " + level + ".");
}

void list_settings(const Request& settings) {
  const auto row = [](std::string_view name, const std::string& value) {
    note(format("  {:<20}{}", name, value));
  };
  for (const SamplingSetting& setting : kSamplingSettings)
    row(setting.name, describe(setting.get(settings.sampling)));
  row("seed", settings.sampling.seed ? std::to_string(*settings.sampling.seed) : "-1");
  row("max_tokens", std::to_string(settings.max_tokens));
  for (const std::string& stop : settings.stop) row("stop", '"' + stop + '"');
}

/// By its name, any other name that a request may give it, or its flag.
const SamplingSetting* sampling_setting_named(const std::string& name) {
  std::string flag = "--" + name;
  std::ranges::replace(flag, '_', '-');
  for (const SamplingSetting& setting : kSamplingSettings) {
    if (setting.name == name || is_among(setting.aliases, name) || is_among(setting.flags, flag))
      return &setting;
  }
  return nullptr;
}

/// For a bad value, it throws a `UsageError` that says what was expected.
void change_setting(Request& settings, const std::string& name, const std::string& value) {
  if (const SamplingSetting* setting = sampling_setting_named(name)) {
    const std::optional<SettingValue> parsed = setting->parse(value);
    if (!parsed) throw UsageError(setting->expected());
    setting->choose(settings.sampling, *parsed);
  } else if (name == "seed") {
    settings.sampling.seed = parse_seed(value);
  } else if (is_among("max_tokens num_predict n_predict", name)) {
    settings.max_tokens = parse_int(value);
  } else if (name == "stop") {
    if (value.empty()) throw UsageError("a text, or \"\" for none");
    if (value == "\"\"") return settings.stop.clear();
    settings.stop.push_back(unescape(without_quotes(value)));
  } else if (is_among("context num_ctx n_ctx ctx_size", name)) {
    throw Error("the context is planned as the model loads; /save, and start again with -c");
  } else {
    fail("there is no setting \"{}\"; /set lists them", name);
  }
}

void set_option(Dialogue& dialogue, const std::string& argument) {
  if (argument.empty()) return list_settings(dialogue.settings);
  const auto [word, value] = split_first_word(argument);
  std::string name = lower_case(word);
  std::ranges::replace(name, '-', '_');
  // These four are Ollama's.
  if (name == "system") return set_system(dialogue, value);
  if (name == "think") return set_thinking(dialogue, value);
  if (name == "nothink") return set_thinking(dialogue, "off");
  if (name == "parameter" && !value.starts_with("parameter")) return set_option(dialogue, value);
  try {
    change_setting(dialogue.settings, name, value);
  } catch (const UsageError& expected) {
    fail("{} takes {}, not \"{}\"", name, expected.what(), value);
  }
  note(format("{} is now {}.", name, value));
}

void attach_pictures(Dialogue& dialogue, const std::string& argument) {
  const std::vector<ImageFile> files = read_images(typed_paths(argument));
  if (files.empty()) throw Error("/image needs the name of a file");
  dialogue.conversation.attach_checked(files);
  for (const auto& [path, image] : files) {
    note(format("{} ({} x {}) goes with your next message.", path, image.width(), image.height()));
  }
}

void attach_documents(Dialogue& dialogue, const std::string& argument) {
  const std::vector<std::string> paths = typed_paths(argument);
  std::string documents;
  for (const std::string& path : paths) {
    std::string text = read_regular_text_file(path);
    text.erase(text.find_last_not_of(kBlanks) + 1);
    if (text.empty()) fail("{} holds no text", path);
    documents += format("File {}:\n{}\n\n", os::to_text(os::to_path(path).filename()), text);
  }
  dialogue.conversation.attach_text(documents);
  for (const std::string& path : paths) note(path + " goes with your next message.");
}

std::string count_of_turns(const Conversation& conversation) {
  const size_t turns = conversation.messages().size() / 2;
  return format("{} {}", turns, turns == 1 ? "turn" : "turns");
}

void save_conversation(Dialogue& dialogue, const std::string& argument) {
  const std::string path = one_typed_path(argument);
  save_chat(path, dialogue.conversation.messages(), dialogue.arguments.inputs);
  note(format("Saved {} in {}.", count_of_turns(dialogue.conversation), path));
}

void load_conversation(Dialogue& dialogue, const std::string& argument) {
  const std::string path = one_typed_path(argument);
  dialogue.conversation.replace(load_chat(path));
  note(format("Loaded {} from {}.", count_of_turns(dialogue.conversation), path));
}

void list_chat_commands(Dialogue& dialogue, const std::string& argument);

struct ChatCommand {
  /// The help shows the first.
  std::string_view names;
  /// What the help calls it. It is in brackets if it is optional.
  std::string_view argument;
  std::string_view help;
  /// Null for the command that leaves.
  void (*run)(Dialogue&, const std::string& argument);
};

constexpr ChatCommand kChatCommands[] = {
    {"/help /?", "", "Show this", list_chat_commands},
    {"/bye /exit /quit", "", "Leave", nullptr},
    {"/clear", "", "Start again, with the same system message",
     [](Dialogue& dialogue, const std::string&) { dialogue.conversation.clear(); }},
    {"/retry /regen", "", "Answer the last message again",
     [](Dialogue& dialogue, const std::string&) { dialogue.answer_again(); }},
    {"/system", "[TEXT]", "Show or set the system message; \"\" removes it", set_system},
    {"/set", "[NAME VALUE]", "Show the settings, or change one, such as temperature", set_option},
    {"/think", "[LEVEL]", "Set thinking to on, off, low, medium, high or auto", set_thinking},
    {"/read", "FILE...", "Add text files to the next message", attach_documents},
    {"/image", "FILE...", "Add pictures to the next message", attach_pictures},
    {"/save", "FILE", "Write the conversation to a file", save_conversation},
    {"/load", "FILE", "Go on with a saved conversation", load_conversation},
};

void list_chat_commands(Dialogue& /*dialogue*/, const std::string& /*argument*/) {
  for (const ChatCommand& command : kChatCommands) {
    const std::string usage =
        format("{} {}", split_first_word(command.names).first, command.argument);
    note(format("  {:<20}{}", usage, command.help));
  }
  note("");
  note(R"(For several lines, paste them, put them in """, or end each with \.)");
  note("Ctrl-C stops a reply, and Ctrl-D leaves.");
}

}  // namespace

std::optional<TypedCommand> as_command(std::string_view message) {
  if (!message.starts_with('/')) return std::nullopt;
  auto [name, argument] = split_first_word(message);
  if (name.find('/', 1) != name.npos || name.starts_with("/*")) return std::nullopt;
  return TypedCommand{lower_case(name), std::move(argument)};
}

bool obey(const TypedCommand& command, Dialogue& dialogue) {
  const auto& [name, argument] = command;
  for (const ChatCommand& known : kChatCommands) {
    if (!is_among(known.names, name)) continue;
    if (known.argument.empty() && !argument.empty() && known.run != list_chat_commands)
      fail("{} takes nothing after it", name);
    if (known.argument.starts_with("FILE") && argument.empty())
      fail("{} needs the name of a file", name);
    if (known.run != nullptr) known.run(dialogue, argument);
    return known.run != nullptr;
  }
  fail("unknown command {:.60}; see /help, or put a space before it to send it", name);
}

}  // namespace suri::cli
