#include "engine/drafter.h"

#include <algorithm>
#include <functional>

#include <limits>
#include "engine/result_reader.h"

namespace suri {
namespace {

constexpr double kExpectedDraftRate = 0.8;
/// A sequence that has stopped drafting regains this share of its hope at each step, so that it
/// tries again now and then.
constexpr double kHopePerStep = 1.0 / 256;
/// A costlier draft model is priced at this, so that one that was asked for does get to guess.
constexpr double kMostDraftCost = 0.5;

/// A sequence's pages in the draft model, and how its drafts have fared.
class DraftNotes final : public GuessNotes {
 public:
  DraftNotes(PageCache& cache, const Task& task) : cache_(cache), counted_(task.guessed) {}
  DraftNotes(const DraftNotes&) = delete;
  DraftNotes& operator=(const DraftNotes&) = delete;
  ~DraftNotes() override { cache_.release(lease); }

  /// Takes in the last step's outcome, and returns the chance that a guess is right.
  double update_rate(const Task& task) {
    const int made = task.guessed.made - counted_.made;
    const int right = task.guessed.right - counted_.right;
    counted_ = task.guessed;
    if (made == 0) rate_.drift(kExpectedDraftRate, kHopePerStep);
    for (int i = 0; i < std::min(made, right + 1); ++i) rate_.record(i < right);
    return rate_.get();
  }

  /// Leaves in the lease only rows that `task` kept, and never its last token's, which is wanted.
  /// False if the cache has no room for the sequence.
  bool align_with(const Task& task) {
    if (lease.task != nullptr && cache_.suits(lease)) {
      if (const int real = fed_until - lease.length; real < std::ssize(lease.tentative))
        lease.tentative.resize(std::max(real, 0));
      cache_.settle(lease);
      return true;
    }
    cache_.release(lease);
    lease = cache_.attach(task, 0).value_or(Lease());
    return lease.task != nullptr;
  }

  Lease lease;
  /// A prediction layer's rows from here on were fed its own hidden states. They are computed again
  /// with the model's, even if their tokens were right.
  int fed_until = std::numeric_limits<int>::max();

 private:
  PageCache& cache_;
  Task::Guessed counted_;
  HitRate rate_{kExpectedDraftRate};
};

class Drafter final : public Guesser {
 public:
  Drafter(const Program& program, Runner& runner, const DraftModel& draft, int most)
      : program_(program),
        runner_(runner),
        draft_(draft),
        policy_(
            program, runner.row_cost(), most,
            std::min(RowBytes(draft.program).total() / RowBytes(program).total(), kMostDraftCost)),
        cache_(draft.program, draft.plan, std::bind_front(&Runner::copy_page, &draft.runner),
               std::bind_front(&Runner::hold_pages, &draft.runner)),
        results_(draft.program, draft.runner),
        target_width_(program.values[program.logits.value()].width) {}

  /// An assistant caches only lent values, which do not depend on the hidden states that it is fed.
  bool reads_every_hidden_state() const override { return is_fed() && !is_assistant(); }
  bool reads_last_step() const override { return is_fed(); }

  void guess(std::span<Scheduler::Entry> running, const Scheduler::Load& load) override {
    std::vector<Draft> drafts = worthwhile_drafts(running, load);
    // Those that are far behind get the rows that the others leave.
    std::stable_sort(drafts.begin(), drafts.end(),
                     [](const Draft& a, const Draft& b) { return a.behind() < b.behind(); });
    while (!drafts.empty()) {
      batch_.clear();
      batch_.fed.resize(draft_.program.fed.size());
      for (Draft& draft : drafts) add_rows(draft);
      std::erase_if(drafts, is_over);
      if (!batch_.tokens.empty()) {
        draft_.runner.run(batch_);
        draft_.runner.wait();
      }
      for (size_t i = 0; i < drafts.size(); ++i) add_guess(drafts[i], static_cast<int>(i));
      std::erase_if(drafts, is_over);
    }
  }

 private:
  /// The guesses for one sequence in one step.
  struct Draft {
    int behind() const { return entry->task->length() - lease->computed(); }

    Scheduler::Entry* entry;
    Lease* lease;
    int wanted;
    /// What its next row is fed: its own hidden state, and the lent values of its last row.
    std::vector<std::vector<float>> next_fed;
  };

  bool is_fed() const { return !draft_.program.fed.empty(); }
  bool is_assistant() const { return !program_.lent.empty(); }
  static bool is_over(const Draft& draft) { return draft.wanted == 0; }

  DraftNotes& notes_of(Scheduler::Entry& entry) {
    if (!entry.notes) entry.notes = std::make_unique<DraftNotes>(cache_, *entry.task);
    return static_cast<DraftNotes&>(*entry.notes);
  }

  std::vector<Draft> worthwhile_drafts(std::span<Scheduler::Entry> running,
                                       const Scheduler::Load& load) {
    std::vector<Draft> drafts;
    std::vector<GuessPolicy::Chances> chances;
    for (Scheduler::Entry& entry : running) {
      const int room = std::min(policy_.room(entry), draft_.context - entry.task->wanted_begin);
      if (room <= 0 || std::ssize(drafts) == draft_.plan.capacity.scored_rows) continue;
      drafts.push_back({&entry, &notes_of(entry).lease, 0});
      chances.emplace_back(room, notes_of(entry).update_rate(*entry.task));
    }
    const std::vector<int> counts = policy_.choose(chances, load);
    for (size_t i = 0; i < drafts.size(); ++i) {
      Scheduler::Entry& entry = *drafts[i].entry;
      if (counts[i] > 0 && notes_of(entry).align_with(*entry.task)) drafts[i].wanted = counts[i];
    }
    std::erase_if(drafts, is_over);
    if (!is_fed()) return drafts;
    // The model's results last for one step, so they are taken in even with no guess to make.
    for (Scheduler::Entry& entry : running) {
      const auto is_own = [&](const Draft& draft) { return draft.entry == &entry; };
      if (entry.computed.rows == 0 || std::ranges::any_of(drafts, is_own)) continue;
      if (notes_of(entry).align_with(*entry.task))
        drafts.push_back({&entry, &notes_of(entry).lease, 0});
    }
    return drafts;
  }

  /// A long prompt is caught up with over several steps, so that it stalls no stream. Until then
  /// its sequence gets no guesses.
  void add_rows(Draft& draft) {
    Lease& lease = *draft.lease;
    const std::vector<Token>& guesses = draft.entry->guesses;
    const bool repeats_row = is_assistant() && !guesses.empty();
    if (repeats_row) lease.tentative.pop_back();
    const int first = lease.computed();
    const Scheduler::StepRows& computed = draft.entry->computed;
    int end = draft.entry->task->length();
    if (draft.wanted == 0)
      end = std::clamp(computed.first_position + computed.rows + 1, first, end);
    const std::span<const Token> missing =
        guesses.empty() ? std::span(draft.entry->task->tokens).subspan(first, end - first)
                        : std::span(guesses).last(1);
    const int rows = std::min(static_cast<int>(missing.size()),
                              draft_.plan.capacity.rows - batch_.rows(RowSet::tokens));
    if (rows == 0 || !cache_.reserve(lease, first + rows)) {
      draft.wanted = 0;
      return;
    }
    const int first_row = cache_.add_to(batch_, lease, missing.first(rows));
    if (repeats_row) lease.tentative.back() = draft.entry->task->tokens[first];
    if (is_fed()) feed(draft, first, rows);
    // Vocabularies may differ in their padding, and any stand-in gives a guess.
    std::replace_if(
        batch_.tokens.begin() + first_row, batch_.tokens.end(),
        [&](Token token) { return token >= draft_.vocabulary; }, 0);
    if (rows < std::ssize(missing)) {
      draft.wanted = 0;
    } else {
      batch_.keep(first_row + rows - 1, true);
    }
  }

  /// A position whose results are gone, as after a hit in the cache, gets zeros. That can only make
  /// a guess worse.
  void feed(Draft& draft, int first, int rows) {
    const Scheduler::Entry& entry = *draft.entry;
    if (entry.guesses.empty()) notes_of(*draft.entry).fed_until = first + rows;
    draft.next_fed.resize(batch_.fed.size());
    for (size_t i = 0; i < batch_.fed.size(); ++i) {
      std::vector<float>& fed = batch_.fed[i];
      if (!entry.guesses.empty()) {
        fed.insert(fed.end(), draft.next_fed[i].begin(), draft.next_fed[i].end());
        continue;
      }
      const ValueId source = i == 0 ? program_.hidden.value() : program_.lent[i - 1];
      const Scheduler::StepRows& known = i == 0 ? entry.kept : entry.computed;
      const size_t width = program_.values[source].width;
      fed.resize(fed.size() + rows * width);
      const std::span<float> own = std::span(fed).last(rows * width);
      const int begin = std::max(first - 1, known.first_position);
      const int end = std::min(first + rows - 1, known.first_position + known.rows);
      if (begin < end) {
        runner_.read(source, known.first_row + begin - known.first_position,
                     own.subspan((begin + 1 - first) * width, (end - begin) * width));
      }
      draft.next_fed[i].assign(own.last(width).begin(), own.end());
    }
  }

  std::optional<Token> guess_from(int result, const Scheduler::Entry& entry) {
    if (Shortlist* shortlist = results_.shortlist(result)) {
      if (const auto guess = entry.task->imitate(*shortlist, entry.guesses)) return guess;
    }
    const ValueId logits = draft_.program.logits.value();
    row_.resize(draft_.program.values[logits].width);
    draft_.runner.read(logits, result, row_);
    row_.resize(target_width_, kBanned);
    return entry.task->imitate(row_, entry.guesses);
  }

  void add_guess(Draft& draft, int result) {
    const std::optional<Token> guess = guess_from(result, *draft.entry);
    if (guess) draft.entry->guesses.push_back(*guess);
    draft.wanted = guess ? draft.wanted - 1 : 0;
    if (draft.wanted > 0 && is_fed())
      draft_.runner.read(draft_.program.hidden.value(), result, draft.next_fed.front());
  }

  const Program& program_;
  Runner& runner_;
  DraftModel draft_;
  GuessPolicy policy_;
  PageCache cache_;
  ResultReader results_;
  int target_width_;
  Batch batch_;
  std::vector<float> row_;
};

}  // namespace

std::unique_ptr<Guesser> make_drafter(const Program& program, Runner& runner,
                                      const DraftModel& draft, int most) {
  return std::make_unique<Drafter>(program, runner, draft, most);
}

}  // namespace suri
