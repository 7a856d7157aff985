#pragma once

#include <set>

#include "program/program.h"

namespace suri {

/// The mappings that hold a program's weights.
inline std::set<const Mapping*> mappings_of(const Program& program) {
  std::set<const Mapping*> mappings;
  for (const Weight& weight : program.weights) {
    if (weight.file) mappings.insert(weight.file.get());
  }
  return mappings;
}

}  // namespace suri
