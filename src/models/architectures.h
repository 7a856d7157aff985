#pragma once

#include "models/blocks.h"

namespace suri::models {

// Each has a file of its own, and a line in the table in network.cpp.
void bert(Builder& model);
void gemma2(Builder& model);
void gemma3(Builder& model);
void gpt2(Builder& model);
void granite(Builder& model);
void llama(Builder& model);
void nomic_bert(Builder& model);
void phi3(Builder& model);
void qwen(Builder& model);

}  // namespace suri::models
