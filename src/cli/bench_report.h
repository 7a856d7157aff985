#pragma once

#include <string>
#include <vector>

#include "suri/model.h"

namespace suri::cli {

/// One of `prompt` and `generated` is zero.
struct BenchTest {
  int prompt = 0;
  int generated = 0;
  int depth = 0;
  int streams = 1;
};

struct BenchSample {
  /// Only those that were computed, in all streams together.
  double tokens = 0;
  double seconds = 0;
};

struct BenchResult {
  ModelInfo model;
  MemoryPlan plan;
  BenchTest test;
  std::vector<BenchSample> samples;
  /// Summed over the samples.
  std::vector<OperationProfile> profile;
};

std::string markdown_header();
std::string markdown_row(const BenchResult& result);
/// Empty for a result with no profile.
std::string markdown_profile(const BenchResult& result);

/// A list of objects with llama-bench's field names.
std::string json_report(const std::vector<BenchResult>& results);

}  // namespace suri::cli
