#pragma once

#include <memory>
#include <vector>

#include "engine/page_cache.h"
#include "engine/task.h"
#include "engine/waiting_line.h"
#include "runtime/plan.h"
#include "suri/request.h"

namespace suri {

class DiskCache;
class Restoration;

/// What a `Guesser` remembers about one running sequence.
struct GuessNotes {
  virtual ~GuessNotes() = default;
};

/// Decides which rows of which tasks make up each step.
///
/// Tasks are served in the order of `WaitingLine`. Every decoding task gets its row, and prompts
/// share the rest of the step; a long one leaves half of that to much shorter ones behind it. When
/// pages run out the newest task is paused, and later starts again from whatever of it is still
/// cached. The oldest can always go on, so every task finishes. Guesses get only what is left:
/// rows that nobody wants, in pages that their sequences already have.
///
/// When tasks wait for want of room, the places are shared out evenly: between clients, and
/// between the requests of one client. Whoever has more than their share is paused.
///
/// Several steps may be under way at once, on devices in a pipeline. The decoding tasks are then
/// divided evenly among them. A task is in one at a time, and is left alone until that has ended.
class Scheduler {
 public:
  /// Consecutive positions, and where they are among one set of a step's rows.
  struct StepRows {
    int first_position = 0;
    int first_row = 0;
    int rows = 0;
  };

  struct Entry {
    bool is_under_way() const { return step > 0; }
    bool is_in_next_step() const { return rows > 0 && !is_under_way(); }

    std::unique_ptr<Task> task;  // null once it has ended
    Lease lease;
    /// The number of the step that is computing its rows, or zero.
    uint64_t step = 0;
    /// In that step or the next: its rows, and its results among the batch's kept or scored rows.
    int rows = 0;
    int first_result = 0;
    int results = 0;
    /// Also in that step: tokens that may follow its own, each with a further row and
    /// result.
    int guess_room = 0;
    std::vector<Token> guesses;
    std::unique_ptr<GuessNotes> notes;
    /// If it can use guesses, its rows in the last step that was filled: all, and the kept ones.
    StepRows computed;
    StepRows kept;
    /// `Pacer` sets these.
    bool sits_out = false;
    bool may_guess = true;
    double excess_seconds = 0;
    double rests_until = 0;
    /// While there is one, it has not started, and waits for pages from the disk.
    std::shared_ptr<Restoration> restoration;
  };

  /// The rows of a step before any guesses, and how many more, with logits, it can take.
  struct Load {
    int rows = 0;
    int spare_rows = 0;
  };

  /// For `row_cost`, see `Backend`. `disk` may be null.
  Scheduler(const Plan& plan, bool causal, PageCache& cache, double row_cost,
            DiskCache* disk = nullptr, int steps_at_once = 1);

  /// Queues the tasks of one request.
  void add(std::vector<std::unique_ptr<Task>> tasks);
  bool idle() const { return running_.empty() && waiting_.empty(); }

  Activity activity() const;

  /// These remove tasks, running or waiting, for the caller to end.
  std::vector<std::unique_ptr<Task>> take_cancelled() { return take_tasks(false); }
  std::vector<std::unique_ptr<Task>> take_all() { return take_tasks(true); }
  /// After `plan_step` has given no rows: the oldest, if the cache cannot grow to hold it.
  std::vector<std::unique_ptr<Task>> take_oversized();

  /// Gives the running entries their rows. There are none only if some entries are under way, sit
  /// out, or wait for pictures or for the disk.
  Load plan_step();
  /// Puts those rows, and the entries' guesses, in `batch`. With `keeps_all`, a task that can use
  /// guesses keeps the hidden state of every row.
  void fill(Batch& batch, bool keeps_all);
  /// Gives the entries of that batch its `step`, and returns that. The caller clears it again.
  uint64_t set_under_way();
  std::vector<Entry>& running() { return running_; }
  /// Frees an entry's pages and takes its task. The entry goes at the next `drop_retired` or
  /// `plan_step`.
  std::unique_ptr<Task> retire(Entry& entry);
  void drop_retired();
  /// Has an entry's task `shift`, and sends it to the front of the queue.
  void shift(Entry& entry);

 private:
  /// What is left of a step.
  struct Budget {
    int prompt_rows = 0;
    int extra_logits = 0;  // beyond one for each task
    bool has_prompt_rows = false;
  };

  std::vector<std::unique_ptr<Task>> take_tasks(bool all);
  /// Sends a running task to the front of the queue.
  void requeue(Entry& entry);
  void pause(Entry& entry);
  /// Brings a waiting task that has less than its share to the front, and pauses another if it has
  /// been turned away there. False if there is none.
  bool share_places();
  bool admit(Budget& budget);
  /// Starts the task of a new lease, unless it should first wait for the disk.
  void start(Entry& entry);
  void start_restored(Entry& entry);
  void give_rows(Entry& entry, int rows) const;
  bool holds_up_a_short_prompt(size_t index) const;
  int rows_for(size_t index, const Budget& budget) const;
  int rows_around_pictures(const Entry& entry, int rows, const Budget& budget) const;
  bool make_room(size_t index, int rows);

  const Plan& plan_;
  bool causal_;
  PageCache& cache_;
  DiskCache* disk_;
  int prompt_rows_beside_streams_;
  int steps_at_once_;
  std::vector<Entry> running_;  // oldest first
  WaitingLine waiting_;
  /// The task that the last step had rows for, but no place or pages. It is only compared.
  const Task* turned_away_ = nullptr;
  /// No task has come or gone since the places were found to be shared evenly.
  bool is_fair_ = true;
  Activity totals_;
};

}  // namespace suri
