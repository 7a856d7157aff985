#include "engine/feeding.h"

#include <algorithm>

namespace suri {
namespace {

std::vector<float>& fed_rows(const Program& program, ValueId value, Batch& batch) {
  return batch.fed[std::ranges::find(program.fed, value) - program.fed.begin()];
}

void feed_picture(const Program& program, const Task& task, const Picture& picture,
                  const SequenceRows& sequence, Batch& batch) {
  const std::shared_ptr<const Encoding> encoding = picture.encoding.lock();
  size_t rows_before = 0;  // in the picture's earlier spans
  for (auto span = std::ranges::lower_bound(task.opaque, picture.begin, {}, &OpaqueSpan::begin);
       span != task.opaque.end() && span->begin < picture.end; ++span) {
    const int begin = std::max(span->begin, sequence.first_position);
    const int rows = std::min(span->end(), sequence.end_position()) - begin;
    const size_t source = rows_before + begin - span->begin;
    rows_before += span->end() - span->begin;
    if (rows <= 0) continue;
    const int first_row = sequence.first_row + begin - sequence.first_position;
    std::fill_n(&batch.spans[first_row], rows, Visible{span->begin, span->end()});
    for (size_t i = 0; i < program.pictures.size(); ++i) {
      const size_t width = program.values[program.pictures[i]].width;
      std::vector<float>& fed = fed_rows(program, program.pictures[i], batch);
      fed.resize(width * batch.tokens.size());
      std::copy_n(&encoding->rows[i][source * width], rows * width, &fed[first_row * width]);
    }
  }
}

}  // namespace

void feed(const Program& program, std::span<Scheduler::Entry> running, Batch& batch) {
  batch.fed.resize(program.fed.size());
  auto sequence = batch.sequences.begin();
  for (const Scheduler::Entry& entry : running) {
    if (!entry.is_in_next_step()) continue;
    Task& task = *entry.task;
    for (int row = 0; program.strengths && row < sequence->rows; ++row) {
      std::vector<float>& fed = fed_rows(program, *program.strengths, batch);
      fed.insert(fed.end(), task.strengths.begin(), task.strengths.end());
    }
    for (const Picture& picture : task.pictures_from(sequence->first_position)) {
      if (picture.begin >= sequence->end_position()) break;
      feed_picture(program, task, picture, *sequence, batch);
    }
    ++sequence;
  }
}

}  // namespace suri
