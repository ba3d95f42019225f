#include "trainer/data/epochs.h"

#include <algorithm>

#include "core/arithmetic.h"

namespace trainer {
namespace {

// Returns the position past which no batch that starts at the taken position `first` may reach.
int64_t end_of_stretch(const Epochs& epochs, int64_t first, int64_t end) {
  return epochs.taken ? std::min(end, first - first % epochs.size + *epochs.taken) : end;
}

}  // namespace

int64_t Epochs::next_taken(int64_t position) const {
  return taken && position % size >= *taken ? round_up(position, size) : position;
}

int64_t Epochs::end_of_batch(int64_t first, int64_t end, int64_t batch_size) const {
  return std::min(first + batch_size, end_of_stretch(*this, first, end));
}

int64_t Epochs::batches_between(int64_t first, int64_t end, int64_t batch_size) const {
  first = next_taken(first);
  if (first >= end) return 0;
  const int64_t in_first_epoch = ceil_div(end_of_stretch(*this, first, end) - first, batch_size);
  if (!taken) return in_first_epoch;
  const int64_t later = std::max<int64_t>(0, end - round_up(first + 1, size));
  return in_first_epoch + later / size * ceil_div(*taken, batch_size) +
         ceil_div(std::min(later % size, *taken), batch_size);
}

int64_t Epochs::start_of_batch(int64_t first, int64_t index, int64_t batch_size) const {
  first = next_taken(first);
  const int64_t next_epoch = round_up(first + 1, size);
  const int64_t later = index - batches_between(first, next_epoch, batch_size);
  if (!taken || later < 0) return first + index * batch_size;
  const int64_t in_epoch = ceil_div(*taken, batch_size);
  return next_epoch + later / in_epoch * size + later % in_epoch * batch_size;
}

}  // namespace trainer
