#include "trainer/compare/digest.h"

#include <algorithm>
#include <cmath>

namespace trainer::compare {
namespace {

constexpr size_t kMostPoints = 500;

double tokens_at(const std::vector<Update>& updates, double step) {
  const auto after = std::ranges::upper_bound(updates, step, {}, &Update::step);
  return after == updates.begin() ? 0 : std::prev(after)->tokens;
}

template <typename T>
Curve curve_of(const std::vector<T>& items, double T::* field, const std::vector<Update>& updates) {
  Curve curve(std::min(items.size(), kMostPoints));
  for (size_t index = 0; index < curve.size(); ++index) {
    Point& point = curve[index];
    double sum = 0;
    double count = 0;
    for (size_t i = index * items.size() / curve.size(); i < (index + 1) * items.size() / curve.size(); ++i) {
      const double value = items[i].*field;
      point.step = items[i].step;
      if (std::isnan(value)) continue;
      point.low = std::fmin(point.low, value);
      point.high = std::fmax(point.high, value);
      sum += value;
      ++count;
    }
    if (count > 0) point.mean = sum / count;
    point.tokens = tokens_at(updates, point.step);
  }
  if (std::ranges::all_of(curve, [](const Point& point) { return std::isnan(point.mean); })) curve.clear();
  return curve;
}

double median_of(const std::vector<Update>& updates, double Update::* field) {
  std::vector<double> values;
  for (const Update& update : updates) {
    if (!std::isnan(update.*field)) values.push_back(update.*field);
  }
  if (values.empty()) return kNone;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.size() % 2 == 1 ? *middle : (*middle + *std::max_element(values.begin(), middle)) / 2;
}

void add_times(Digest& digest, const History& history) {
  std::array<double, kTimeFields.size()> sums{};
  double total = 0;
  for (const Update& update : history.updates) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += update.times[i];
    if (!std::isnan(update.step_ms)) total += update.step_ms;
  }
  digest.seconds = (total + history.save_ms) / 1000;
  const auto steps = static_cast<double>(history.updates.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    digest.times_ms.emplace_back(kTimeFields[i].substr(0, kTimeFields[i].rfind("_ms")), sums[i] / steps);
    total -= sums[i];
  }
  digest.times_ms.emplace_back("checkpoint", history.save_ms / steps);
  digest.times_ms.emplace_back("other", std::max(total, 0.0) / steps);
}

int64_t whole(double value) { return std::abs(value) < 0x1p62 ? std::llround(value) : 0; }

}  // namespace

Digest digest_of(const History& history) {
  const std::vector<Update>& updates = history.updates;
  Digest digest{.status = history.status,
                .reason = history.reason,
                .skips = history.skips,
                .rollbacks = history.rollbacks};
  for (const auto& [name, validations] : history.validations) {
    SetDigest& set = digest.sets[name];
    set.last = validations.back();
    for (const Validation& validation : validations) {
      if (std::isnan(set.best.loss) || validation.loss < set.best.loss) set.best = validation;
    }
    set.loss = curve_of(validations, &Validation::loss, updates);
    set.wer = curve_of(validations, &Validation::wer, updates);
  }
  if (updates.empty()) return digest;

  digest.step = whole(updates.back().step);
  digest.tokens = whole(updates.back().tokens);
  digest.last_loss = updates.back().loss;
  for (const Update& update : updates) digest.best_loss = std::fmin(digest.best_loss, update.loss);
  digest.tokens_per_second = median_of(updates, &Update::tokens_per_second);
  digest.mfu = median_of(updates, &Update::mfu);
  digest.curves = {{"loss", curve_of(updates, &Update::loss, updates)},
                   {"grad_norm", curve_of(updates, &Update::grad_norm, updates)},
                   {"lr", curve_of(updates, &Update::lr, updates)},
                   {"loss_scale", curve_of(updates, &Update::loss_scale, updates)},
                   {"tokens_per_second", curve_of(updates, &Update::tokens_per_second, updates)}};
  add_times(digest, history);
  return digest;
}

}  // namespace trainer::compare
