#include "base/format.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input.h"
#include "suri/model.h"

namespace suri::cli {

void tokenize_command(const Arguments& arguments) {
  const std::string text = read_text(arguments.input);
  const Vocabulary vocabulary = Vocabulary::load(arguments.model, arguments.load);
  const std::vector<Token> tokens = vocabulary.tokenize(text, arguments.tokenize.options);
  std::string output;
  if (arguments.tokenize.ids_only) {
    for (const Token token : tokens) output += (output.empty() ? "" : ", ") + std::to_string(token);
    output = "[" + output + "]\n";
  } else {
    for (const Token token : tokens) {
      output += format("{:6} -> '{}'\n", token, printable(vocabulary.piece(token)));
    }
  }
  if (arguments.tokenize.show_count)
    output += format("Total number of tokens: {}\n", tokens.size());
  print(output);
}

}  // namespace suri::cli
