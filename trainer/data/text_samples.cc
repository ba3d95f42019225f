#include "trainer/data/text_samples.h"

#include <cmath>

namespace trainer {

SampleCounts& SampleCounts::operator+=(const SampleCounts& other) {
  samples += other.samples;
  tokens += other.tokens;
  scored += other.scored;
  records += other.records;
  truncated += other.truncated;
  unscored += other.unscored;
  bad += other.bad;
  streams += other.streams;
  text_streams += other.text_streams;
  short_streams += other.short_streams;
  left_out += other.left_out;
  return *this;
}

FilePart::Range FilePart::of(int64_t size) const {
  // In binary, 0.07 * 20,000 is a hair over 1,400.
  const double share = tail_fraction * static_cast<double>(size);
  const auto tail = static_cast<int64_t>(std::ceil(share * (1 - 0x1p-50)));
  return is_tail ? Range{size - tail, tail} : Range{0, size - tail};
}

}  // namespace trainer
