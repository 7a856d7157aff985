#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "program/batch.h"
#include "runtime/ferry_plan.h"

namespace suri {

/// Windowed layers keep this many positions more than they need at the end of a prompt, so that the
/// prompt's last turn can be edited without losing the cache.
inline constexpr int kEditableTokens = 1024;
/// Without a stated context, a model with a short one still gets room for many conversations. A GPU
/// takes no more than this until it is needed.
inline constexpr int kDefaultCacheTokens = 16384;

struct PlanRequest {
  int context = 0;
  /// The context is only the model's default, and may be reduced to what fits.
  bool may_shrink = false;
  /// False if sequences are computed whole, each in one step, and leave nothing behind.
  bool causal = true;
  /// As in `LoadOptions`: any value will do.
  int cache_tokens = 0;
  int parallel = 0;
  int batch_tokens = 0;
  /// As in `LoadOptions`.
  int gpu_layers = -1;
  int cpu_expert_layers = 0;
  uint64_t vram_limit = 0;
  uint64_t ram_limit = 0;
  /// Weights that do not fit may be left in the file.
  bool may_stream = false;
  /// Of matrices that are in no file. They stay in memory, besides a device's copy.
  uint64_t made_bytes = 0;
  /// Of the system's memory, for pages on their way to and from a disk.
  uint64_t disk_buffer_bytes = 0;

  /// What a model that sees needs besides.
  struct Seeing {
    /// The last programs are for pictures. Each computes its sequences whole, and has this many
    /// rows.
    std::vector<int> program_rows;
    /// They are put on a GPU only if that pushes nothing else off it.
    bool may_use_gpu = true;
    /// For pixels and encoded pictures.
    uint64_t host_bytes = 0;
    /// The most rows in a span of the model's prompts.
    int largest_span = 0;
  } seeing;

  /// Empty, or each GPU's share of the layers that `gpu_layers` comes to. All are positive.
  std::map<const Backend*, double> shares;
  FerryRequest ferry;

  /// For a model that is spread over the ranks of a job.
  struct Ranks {
    struct Remote {
      /// In place of `vram_limit` or `ram_limit`.
      uint64_t limit = 0;
      int threads = 0;
    };
    /// The devices of the other ranks.
    std::map<const Backend*, Remote> remote;
    /// This rank's threads, and the ranks that share its host's memory, itself included.
    int threads = 1;
    int neighbours = 1;
  } ranks;

  /// The request for program `index` of `count`, if that is one for pictures.
  std::optional<PlanRequest> for_pictures(size_t index, size_t count) const;
};

/// How large a program is compiled.
struct Plan {
  Capacity capacity;
  /// The most sequences in a step, and the rows that a step aims for.
  int parallel = 0;
  int batch_tokens = 0;
  /// Pages that may be committed only to remember finished sequences.
  int idle_pages = 0;
  /// The rows of a span see one another, so no step may end inside one.
  bool keeps_spans_whole = false;
  /// If it is not zero, steps are pipelined, in pieces of at most this many rows.
  int piece_rows = 0;
  FerryPlan ferry;

  /// What the segments are compiled for.
  Capacity segment_capacity() const;
};

struct PlanStyle {
  /// Ignore large hints, and have room for just one sequence of the whole context.
  bool lean = false;
  /// A GPU wants larger steps.
  bool on_gpu = false;
  /// Make a step this many times as long as the devices take at once.
  int pieces = 1;
};

/// The sizes for one context, whatever memory they take.
Plan plan_for(const Program& program, const PlanRequest& request, int context, PlanStyle style);

}  // namespace suri
