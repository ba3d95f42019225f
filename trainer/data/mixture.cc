#include "trainer/data/mixture.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/hash.h"
#include "trainer/data/packed_array.h"

namespace trainer {
namespace {

constexpr int kFractionBits = 62;

// A source's entries are "FIELD DIGEST PATH", so that it is found again if it is moved, or else if it is
// edited.
constexpr std::string_view kCursor = "cursor ";
constexpr size_t kDigestSize = 16;
// Stepping over more of the others' samples than this for each of a source's own would hold up training.
constexpr int64_t kLongestStride = 4096;

int64_t value_in(const Cursors& cursors, const std::string& key, int64_t fallback) {
  const auto found = cursors.find(key);
  return found == cursors.end() ? fallback : found->second;
}

std::vector<double> weights_of(const std::vector<Mixture::Component>& sources) {
  std::vector<double> weights;
  weights.reserve(sources.size());
  for (const auto& source : sources)
    weights.push_back(source.weight.value_or(static_cast<double>(source.size)));
  return weights;
}

}  // namespace

Interleaving::Interleaving(const std::vector<double>& weights) : shares_(weights.size()) {
  if (!weights.empty()) divide(weights, 0, weights.size());
}

// Returns the range's weight.
double Interleaving::divide(const std::vector<double>& weights, size_t first, size_t end) {
  if (end - first == 1) return weights[first];
  const size_t middle = (first + end) / 2;
  const double left = divide(weights, first, middle);
  const double total = left + divide(weights, middle, end);
  if (total > 0) shares_[middle] = static_cast<uint64_t>(std::ldexp(left / total, kFractionBits));
  return total;
}

int64_t Interleaving::first_half(size_t middle, int64_t count) const {
  const __uint128_t half = __uint128_t{1} << (kFractionBits - 1);
  return static_cast<int64_t>((static_cast<__uint128_t>(count) * shares_[middle] + half) >> kFractionBits);
}

Interleaving::Draw Interleaving::at(int64_t position) const {
  size_t first = 0;
  for (size_t end = shares_.size(); end - first > 1;) {
    const size_t middle = (first + end) / 2;
    const int64_t before = first_half(middle, position);
    const bool goes_left = first_half(middle, position + 1) > before;
    position = goes_left ? before : position - before;
    if (goes_left) {
      end = middle;
    } else {
      first = middle;
    }
  }
  return {first, position};
}

int64_t Interleaving::count_before(int64_t position, size_t source) const {
  for (size_t first = 0, end = shares_.size(); end - first > 1;) {
    const size_t middle = (first + end) / 2;
    const int64_t before = first_half(middle, position);
    if (source < middle) {
      position = before;
      end = middle;
    } else {
      position -= before;
      first = middle;
    }
  }
  return position;
}

bool Mixture::Walk::is_own(int64_t place) const {
  ensure(place >= 0, "a position lies before its mixture began");
  const int64_t sample = pool.sample_at(place);
  return sample >= first && sample < first + size;
}

void Mixture::Walk::seek(int64_t number) {
  if (pool.size == size) cursor += number - std::exchange(drawn, number);
  while (drawn < number) drawn += is_own(cursor++) ? 1 : 0;
  while (drawn > number) drawn -= is_own(--cursor) ? 1 : 0;
  while (size > 0 && !is_own(cursor)) ++cursor;
}

Mixture::Mixture(std::vector<Component> sources, std::optional<uint64_t> shuffle_seed)
    : sources_(std::move(sources)),
      seed_(shuffle_seed),
      weights_(weights_of(sources_)),
      interleaving_(weights_) {
  uint64_t recipe = 0;
  for (const Component& source : sources_) {
    firsts_.push_back(firsts_.back() + source.size);
    if (source.weight != 0) epoch_size_ += source.size;
    for (const uint64_t digest : source.digests) recipe = hash_of(bytes_of_value(digest), recipe);
    if (source.weight) recipe = hash_of(bytes_of_value(*source.weight), recipe);
    std::string name = fmt::format("{} {}", hash_text(hash_of(bytes_of_all(source.digests))), source.path);
    // Checkpoints keep names as JSON, and a path need not be UTF-8.
    std::ranges::replace_if(name, [](char byte) { return static_cast<uint8_t>(byte) >= 0x80; }, '?');
    while (std::ranges::count(names_, name) > 0) name += " again";
    names_.push_back(std::move(name));
    walks_.push_back({.pool = order_of(source.size), .size = source.size});
    pooled_ = !source.weight;
  }
  recipe_ = static_cast<int64_t>(recipe >> 11);  // Any reader of JSON keeps 53 bits exactly.
}

double Mixture::share(size_t source) const {
  return weights_[source] / std::accumulate(weights_.begin(), weights_.end(), 0.0);
}

int64_t Mixture::sample_at(int64_t position) const {
  if (pooled_) return order_of(firsts_.back()).sample_at(position);
  const auto [source, number] = interleaving_.at(dealt_before(position));
  const std::scoped_lock lock(mutex_);
  Walk& walk = walks_[source];
  walk.seek(number);
  return firsts_[source] + walk.pool.sample_at(walk.cursor) - walk.first;
}

Mixture::Walk Mixture::pooled_walk(size_t source, int64_t position) const {
  const int64_t size = sources_[source].size;
  const int64_t total = firsts_.back();
  if (seed_) return {order_of(total), firsts_[source], size, position};
  return {order_of(size), 0, size,
          position / total * size + std::clamp<int64_t>(position % total - firsts_[source], 0, size)};
}

Cursors Mixture::cursors_at(int64_t position) const {
  const std::scoped_lock lock(mutex_);
  Cursors cursors = absent_;
  cursors["recipe"] = recipe_;
  cursors["pooled"] = pooled_ ? 1 : 0;
  cursors["since"] = since_;
  if (epochs_.taken) cursors["taken"] = *epochs_.taken;
  if (dealt_before(position) != position) cursors["dealt"] = dealt_before(position);
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (!pooled_) walks_[i].seek(draws_before(position, i));
    const Walk walk = pooled_ ? pooled_walk(i, position) : walks_[i];
    cursors[std::string(kCursor) + names_[i]] = walk.cursor;
    if (walk.pool.size == walk.size) continue;
    cursors["pool " + names_[i]] = walk.pool.size;
    cursors["first " + names_[i]] = walk.first;
    cursors["size " + names_[i]] = walk.size;
  }
  return cursors;
}

int64_t Mixture::since(const Cursors& cursors) { return value_in(cursors, "since", 0); }

std::optional<std::string> Mixture::saved_name(size_t source, const Cursors& cursors) const {
  const std::string& name = names_[source];
  if (cursors.contains(std::string(kCursor) + name)) return name;
  std::optional<std::string> same_path;
  for (const auto& [key, value] : cursors) {
    if (!key.starts_with(kCursor) || key.size() < kCursor.size() + kDigestSize) continue;
    std::string saved = key.substr(kCursor.size());
    if (std::ranges::count(names_, saved) > 0) continue;  // The name belongs to another source.
    if (saved.starts_with(name.substr(0, kDigestSize))) return saved;
    if (saved.substr(kDigestSize) == name.substr(kDigestSize)) same_path = std::move(saved);
  }
  return same_path;
}

Mixture::Walk Mixture::saved_walk(size_t source, const Cursors& cursors, const std::string& name) const {
  const int64_t size = sources_[source].size;
  const int64_t cursor = std::max<int64_t>(0, cursors.at(std::string(kCursor) + name));
  const int64_t pool = value_in(cursors, "pool " + name, size);
  const int64_t first = value_in(cursors, "first " + name, 0);
  const int64_t old_size = value_in(cursors, "size " + name, size);
  if (old_size == size && first >= 0 && first <= pool - size && pool <= size * kLongestStride)
    return {order_of(pool), first, size, cursor};
  // That order cannot be kept; the source keeps how far through its epochs it was.
  const double epochs = static_cast<double>(cursor) / static_cast<double>(std::max<int64_t>(pool, 1));
  return {order_of(size), 0, size, static_cast<int64_t>(epochs * static_cast<double>(size))};
}

void Mixture::resume_at(int64_t position, const Cursors& cursors) {
  const std::scoped_lock lock(mutex_);
  const bool weighted = sources_.front().weight.has_value();
  // The oldest checkpoints have no cursors, and were pooled.
  const bool same = cursors.empty() ? !weighted : value_in(cursors, "recipe", -1) == recipe_;
  pooled_ = same && !weighted && value_in(cursors, "pooled", 1) != 0;
  const bool dealt_alike = pooled_ || value_in(cursors, "taken", 0) == epochs_.taken.value_or(0);
  since_ = same && dealt_alike ? since(cursors) : position;
  lead_ = value_in(cursors, "dealt", position) - epochs_.taken_before(position);
  absent_ = pooled_ ? Cursors{} : cursors;
  for (const char* field : {"taken", "dealt"}) absent_.erase(field);
  for (size_t i = 0; i < sources_.size() && !pooled_; ++i) {
    walks_[i] = {.pool = order_of(sources_[i].size), .size = sources_[i].size};
    if (cursors.empty()) walks_[i] = pooled_walk(i, position);
    if (const std::optional<std::string> name = saved_name(i, absent_)) {
      walks_[i] = saved_walk(i, cursors, *name);
      for (const char* field : {"cursor ", "pool ", "first ", "size "}) absent_.erase(field + *name);
    }
    walks_[i].drawn = draws_before(position, i);
  }
}

}  // namespace trainer
