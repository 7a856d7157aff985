#include "engine/scheduler.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string_view>

#include "engine/disk/disk_cache.h"

namespace suri {
namespace {

/// While replies are streaming, prompts may add only the cost of this many one-row steps to a step,
/// so that no stream stalls. That is 64 rows on a CPU.
constexpr double kMostStall = 12.8;

int rows_left(const Scheduler::Entry& entry) {
  return entry.task->length() - entry.lease.computed();
}

bool is_decoding(const Scheduler::Entry& entry) {
  return (entry.is_under_way() ? entry.rows : rows_left(entry)) == 1;
}

/// How many running tasks each client and each request has. A client is a cache namespace.
class Places {
 public:
  explicit Places(std::span<Scheduler::Entry> running) {
    for (Scheduler::Entry& entry : running) {
      Client& client = clients_[entry.task->cache_namespace];
      const int of_request = ++by_request_[entry.task->request];
      ++client.places;
      if (of_request >= client.largest_request) {
        client.largest_request = of_request;
        client.spare = &entry;
      }
      if (largest_ == nullptr || client.places > largest_->places) largest_ = &client;
    }
  }

  /// The entry that should give its place to `task`, or null.
  Scheduler::Entry* owed_to(const Task& task) const {
    const auto own = clients_.find(task.cache_namespace);
    const Client client = own == clients_.end() ? Client() : own->second;
    if (largest_ != nullptr && largest_->places > client.places + 1) return largest_->spare;
    const auto running = by_request_.find(task.request);
    const int of_request = running == by_request_.end() ? 0 : running->second;
    return client.largest_request > of_request + 1 ? client.spare : nullptr;
  }

 private:
  struct Client {
    int places = 0;
    int largest_request = 0;
    /// The newest entry of that request.
    Scheduler::Entry* spare = nullptr;
  };

  std::map<std::string_view, Client> clients_;
  std::map<uint64_t, int> by_request_;
  const Client* largest_ = nullptr;
};

void append(Scheduler::Entry& entry, PageCache& cache, Batch& batch, bool keeps_all) {
  const Task& task = *entry.task;
  const int first = entry.lease.computed();
  std::vector<Token> tokens(&task.tokens[first], &task.tokens[first] + entry.rows);
  tokens.insert(tokens.end(), entry.guesses.begin(), entry.guesses.end());
  const int first_row = cache.add_to(batch, entry.lease, tokens);
  if (!task.token_types.empty()) {
    std::copy_n(&task.token_types[first], entry.rows, &batch.token_types[first_row]);
  }
  entry.first_result = batch.rows(task.wants_logits ? RowSet::scored : RowSet::kept);
  if (task.guess_limit() > 0) {
    const auto rows = static_cast<int>(tokens.size());
    const int unwanted = entry.rows - entry.results;
    const int dropped = keeps_all ? 0 : unwanted;
    entry.computed = {first, first_row, rows};
    entry.kept = {first + dropped, batch.rows(RowSet::kept), rows - dropped};
    for (int i = dropped; i < unwanted; ++i) batch.keep(first_row + i, false);
  }
  for (int i = 0; i < entry.results + std::ssize(entry.guesses); ++i) {
    batch.keep(first_row + task.wanted_begin - first + i, task.wants_logits);
  }
}

}  // namespace

Scheduler::Scheduler(const Plan& plan, bool causal, PageCache& cache, double row_cost,
                     DiskCache* disk, int steps_at_once)
    : plan_(plan),
      causal_(causal),
      cache_(cache),
      disk_(disk),
      prompt_rows_beside_streams_(
          static_cast<int>(std::round(std::min<double>(plan.batch_tokens, kMostStall / row_cost)))),
      steps_at_once_(steps_at_once) {}

void Scheduler::add(std::vector<std::unique_ptr<Task>> tasks) {
  // In an encoder, what a position holds depends on those after it.
  for (const auto& task : tasks) task->uses_cache &= causal_;
  waiting_.add(std::move(tasks));
  is_fair_ = false;
}

std::unique_ptr<Task> Scheduler::retire(Entry& entry) {
  if (disk_ != nullptr && entry.task && !entry.restoration) disk_->note(entry.lease, true);
  entry.restoration.reset();
  cache_.release(entry.lease);
  entry.notes.reset();
  is_fair_ = false;
  return std::move(entry.task);
}

void Scheduler::requeue(Entry& entry) {
  entry.task->report();
  waiting_.put_first(retire(entry));
}

void Scheduler::shift(Entry& entry) {
  std::unique_ptr<Task> task = retire(entry);
  task->shift();
  waiting_.put_first(std::move(task));
}

void Scheduler::pause(Entry& entry) {
  requeue(entry);
  ++totals_.pauses;
}

bool Scheduler::share_places() {
  const Places places(running_);
  auto owed = waiting_.take([&](const Task& task) { return places.owed_to(task) != nullptr; }, 1);
  if (owed.empty()) return false;
  if (Entry& spare = *places.owed_to(*owed.front());
      owed.front().get() == turned_away_ && !spare.is_under_way()) {
    pause(spare);
    drop_retired();
  }
  waiting_.put_first(std::move(owed.front()));
  return true;
}

Activity Scheduler::activity() const {
  Activity now = totals_;
  for (const Entry& entry : running_) now.running += entry.task ? 1 : 0;
  now.waiting = waiting_.size();
  now.pages_in_use = cache_.pages_in_use();
  return now;
}

void Scheduler::drop_retired() {
  std::erase_if(running_, [](const Entry& entry) { return entry.task == nullptr; });
}

std::vector<std::unique_ptr<Task>> Scheduler::take_tasks(bool all) {
  const auto is_taken = [all](const Task& task) { return all || task.cancelled(); };
  std::vector<std::unique_ptr<Task>> taken = waiting_.take(is_taken);
  for (Entry& entry : running_) {
    if (entry.task && is_taken(*entry.task) && (all || !entry.is_under_way()))
      taken.push_back(retire(entry));
  }
  drop_retired();
  return taken;
}

std::vector<std::unique_ptr<Task>> Scheduler::take_oversized() {
  std::vector<std::unique_ptr<Task>> taken;
  if (idle() || cache_.can_hold(running_.empty() ? waiting_.front() : *running_.front().task)) {
    return taken;
  }
  taken.push_back(running_.empty() ? waiting_.take_front() : retire(running_.front()));
  drop_retired();
  return taken;
}

Scheduler::Load Scheduler::plan_step() {
  for (Entry& entry : running_) {
    if (entry.restoration && entry.restoration->is_over()) start_restored(entry);
    if (entry.task && !entry.is_under_way() && !cache_.suits(entry.lease)) requeue(entry);
  }
  drop_retired();
  if (turned_away_ != nullptr && !is_fair_) is_fair_ = !share_places();
  const auto decoding =
      static_cast<int>(std::count_if(running_.begin(), running_.end(), is_decoding));
  Budget budget{std::min(plan_.batch_tokens, plan_.capacity.rows - decoding),
                plan_.capacity.scored_rows - static_cast<int>(running_.size())};
  if (decoding > 0) budget.prompt_rows = std::min(budget.prompt_rows, prompt_rows_beside_streams_);
  // A long step keeps a pipeline full by itself, and the next prompt may start with the same
  // tokens.
  for (const Entry& entry : running_) {
    if (decoding > 0 || !entry.is_under_way()) continue;
    budget.prompt_rows = std::max(0, budget.prompt_rows - entry.rows);
  }

  const size_t veterans = running_.size();  // whose decoding rows are already counted
  int places_for_streams = ceil_div(decoding, steps_at_once_);
  bool crowded = false;
  int all_rows = 0;
  int scored_rows = 0;
  for (size_t index = 0; index < running_.size() || (!crowded && admit(budget)); ++index) {
    if (running_[index].is_under_way()) continue;
    const size_t before = running_.size();
    int wanted = rows_for(index, budget);
    if (index < veterans && wanted > 0 && is_decoding(running_[index]) &&
        --places_for_streams < 0) {
      wanted = 0;
    }
    const int rows = make_room(index, wanted) ? wanted : 0;
    crowded |= running_.size() < before || rows < wanted;
    Entry& entry = running_[index];
    if (rows > 0 && (index >= veterans || !is_decoding(entry))) {
      budget.prompt_rows = std::max(0, budget.prompt_rows - rows);
      budget.has_prompt_rows = true;
    }
    give_rows(entry, rows);
    all_rows += rows;
    if (!entry.task->wants_logits) continue;
    scored_rows += entry.results;
    budget.extra_logits -= std::max(0, entry.results - 1);
  }
  // An encoder's tasks leave after one step, so they need not be made to.
  const bool is_full = causal_ && !waiting_.empty() && budget.prompt_rows > 0;
  turned_away_ = is_full ? &waiting_.front() : nullptr;
  return {all_rows,
          std::min(plan_.capacity.rows - all_rows, plan_.capacity.scored_rows - scored_rows)};
}

void Scheduler::give_rows(Entry& entry, int rows) const {
  const Task& task = *entry.task;
  const int end = entry.lease.computed() + rows;
  entry.rows = rows;
  entry.results = std::max(0, std::min(task.wanted_end, end) - task.wanted_begin);
  // A reply has several rows in a step if its state had to go back to a snapshot.
  const bool is_replying = is_decoding(entry) || task.length() > entry.lease.prompt_end;
  const bool guesses = entry.may_guess && is_replying && entry.results == 1;
  const int room_end = std::min(round_up(end, kPageTokens), cache_.most_tokens(entry.lease));
  entry.guess_room = guesses ? std::min(task.guess_limit(), room_end - end) : 0;
  entry.guesses.clear();
}

void Scheduler::fill(Batch& batch, bool keeps_all) {
  batch.clear();
  for (Entry& entry : running_) {
    entry.computed = entry.kept = {};
    if (entry.is_in_next_step()) append(entry, cache_, batch, keeps_all);
  }
  ++totals_.steps;
  totals_.computed_tokens += batch.tokens.size();
}

uint64_t Scheduler::set_under_way() {
  for (Entry& entry : running_) {
    if (!entry.is_in_next_step()) continue;
    entry.step = totals_.steps;
    entry.guess_room = 0;
  }
  return totals_.steps;
}

bool Scheduler::admit(Budget& budget) {
  if (waiting_.empty() || budget.prompt_rows <= 0 || budget.extra_logits <= 0 ||
      std::ssize(running_) >= plan_.parallel) {
    return false;
  }
  const Task& task = waiting_.front();
  // An encoder's input is computed whole, so one that is longer than a step gets a step of its own.
  if (!causal_ && task.length() > budget.prompt_rows && !running_.empty()) return false;

  // Leaving the running tasks room to grow keeps a newcomer from being paused at once.
  std::optional<Lease> lease = cache_.attach(task, causal_ ? static_cast<int>(running_.size()) : 0);
  if (!lease) return false;
  running_.push_back({waiting_.take_front(), std::move(*lease)});
  --budget.extra_logits;
  is_fair_ = false;
  start(running_.back());
  return true;
}

void Scheduler::start(Entry& entry) {
  if (disk_ != nullptr) entry.restoration = disk_->restore(entry.lease);
  entry.task->is_restored = false;
  if (!entry.restoration) entry.task->start(entry.lease.length);
}

/// What has come from the disk is now in the cache, where a new lease finds it.
void Scheduler::start_restored(Entry& entry) {
  entry.restoration.reset();
  cache_.release(entry.lease);
  entry.task->is_restored = true;
  std::optional<Lease> lease = cache_.attach(*entry.task, 0);
  if (!lease) return requeue(entry);
  entry.lease = std::move(*lease);
  start(entry);
}

/// Prompts of like length take turns instead: they often share a prefix, which is then computed
/// once.
bool Scheduler::holds_up_a_short_prompt(size_t index) const {
  const auto is_short = [&](ptrdiff_t rows) { return 2 * rows < rows_left(running_[index]); };
  for (const Entry& later : std::span(running_).subspan(index + 1)) {
    if (!later.is_under_way() && !is_decoding(later) && is_short(rows_left(later))) return true;
  }
  if (waiting_.empty() || std::ssize(running_) >= plan_.parallel) return false;
  const Task& next = waiting_.front();
  return is_short(next.length() - cache_.cached_length(next));
}

int Scheduler::rows_for(size_t index, const Budget& budget) const {
  const Entry& entry = running_[index];
  if (entry.sits_out || entry.restoration) return 0;
  if (!causal_ || is_decoding(entry)) return rows_left(entry);
  int rows = std::min(rows_left(entry), budget.prompt_rows);
  if (rows < rows_left(entry) && holds_up_a_short_prompt(index)) rows = ceil_div(rows, 2);
  if (entry.task->wants_logits) {
    const int unscored = std::max(0, entry.task->wanted_begin - entry.lease.computed());
    rows = std::min(rows, unscored + 1 + budget.extra_logits);
  }
  return rows_around_pictures(entry, rows, budget);
}

/// Stops before a picture that is not ready, and never inside a span that must stay whole. If that
/// is larger than the budget, it waits to be the only prompt of a step.
int Scheduler::rows_around_pictures(const Entry& entry, int rows, const Budget& budget) const {
  const int first = entry.lease.computed();
  int ready_end = entry.task->length();
  for (const Picture& picture : entry.task->pictures_from(first)) {
    const std::shared_ptr<const Encoding> encoding = picture.encoding.lock();
    if (encoding && encoding->is_done()) continue;
    ready_end = std::max(first, picture.begin);
    break;
  }
  const int end = std::min(first + rows, ready_end);
  if (!plan_.keeps_spans_whole || end == ready_end) return end - first;
  for (const OpaqueSpan& span : entry.task->opaque) {
    if (end <= span.begin || end >= span.end()) continue;
    if (first < span.begin) return span.begin - first;
    return budget.has_prompt_rows ? 0 : span.end() - first;
  }
  return end - first;
}

/// Reserves an entry's pages, pausing newer tasks if it must.
bool Scheduler::make_room(size_t index, int rows) {
  Lease& lease = running_[index].lease;
  while (!cache_.reserve(lease, lease.computed() + rows)) {
    if (index + 1 == running_.size() || running_.back().is_under_way()) return false;
    pause(running_.back());
    running_.pop_back();
  }
  return true;
}

}  // namespace suri
