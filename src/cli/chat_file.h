#pragma once

// The files of /save and /load: {"messages": [...]}, with the messages of OpenAI's chat API.

#include <span>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "suri/conversation.h"

namespace suri::cli {

/// Writes the file whole or not at all. It replaces an earlier chat, but no other file.
void save_chat(const std::string& path, std::span<const Message> messages,
               const InputFiles& inputs);

/// An optional system message, and then the user's and the assistant's in turn. Throws for any
/// other order, and for what a message has that the terminal's chat could not go on with.
std::vector<Message> load_chat(const std::string& path);

}  // namespace suri::cli
