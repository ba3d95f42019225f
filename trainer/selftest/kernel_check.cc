#include "trainer/selftest/kernel_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/arena.h"

namespace trainer::selftest {
namespace {

constexpr int64_t kGuardBytes = Arena::kAlignment;
// Bytes of this value are a small number in every type, so a stray addition shows, as it might not on a NaN.
constexpr std::byte kOutputGuard{0x3c};

int64_t least_alignment(DType dtype) {
  return dtype == DType::kU8 ? int64_t{alignof(int64_t)} : size_of(dtype);
}

// Vectors of std::byte compare one element at a time.
bool same_bytes(const Bytes& a, const Bytes& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

}  // namespace

const Tensor& KernelCheck::declare(Argument argument) {
  return arguments_.emplace_back(std::move(argument)).view;
}

const Tensor& KernelCheck::input(const Matrix& values, DType dtype) {
  return updated("", dtype, values, Accuracy::kExact);
}

const Tensor& KernelCheck::input_records(const Tensor& host_bytes) {
  const auto* first = static_cast<const std::byte*>(host_bytes.data);
  return declare({.view = host_bytes, .start = Bytes(first, first + host_bytes.bytes())});
}

const Tensor& KernelCheck::output(std::string name, DType dtype, int64_t rows, int64_t cols,
                                  Accuracy accuracy) {
  const Tensor view{nullptr, nullptr, dtype, rows, cols};
  return declare({std::move(name), view, Bytes(view.bytes(), kPoison), accuracy});
}

const Tensor& KernelCheck::scratch(DType dtype, int64_t rows, int64_t cols) {
  const Tensor& tensor = output("scratch", dtype, rows, cols);
  arguments_.back().judged = false;
  return tensor;
}

const Tensor& KernelCheck::updated(std::string name, DType dtype, const Matrix& start, Accuracy accuracy) {
  return declare(
      {std::move(name), {nullptr, nullptr, dtype, start.rows, start.cols}, encode(start, dtype), accuracy});
}

std::string KernelCheck::label(const Argument& argument) {
  if (!argument.name.empty()) return argument.name;
  return fmt::format("the {} [{}, {}] input", name_of(argument.view.dtype), argument.view.rows,
                     argument.view.cols);
}

KernelCheck::Run KernelCheck::run(KernelHarness& harness, const HarnessCall& call,
                                  const Placement& placement) {
  struct Placed {
    Bytes image;  // The tensor between its guards.
    int64_t offset;
    Buffer buffer;
  };
  std::vector<Placed> placed;
  for (Argument& argument : arguments_) {
    Tensor& view = argument.view;
    const int64_t offset = kGuardBytes + (&argument == placement.shifted ? least_alignment(view.dtype) : 0);
    Bytes image(offset + view.bytes() + (placement.guard_after ? kGuardBytes : 0),
                argument.name.empty() ? kPoison : kOutputGuard);
    std::ranges::copy(argument.start, image.begin() + offset);
    Buffer buffer = harness.upload(image);
    view.device = buffer.bytes().device;
    view.data = buffer.bytes().slice(offset, view.bytes()).data;
    placed.push_back({std::move(image), offset, std::move(buffer)});
  }

  call(harness);

  Run run;
  for (size_t i = 0; i < placed.size(); ++i) {
    const Argument& argument = arguments_[i];
    auto& [image, offset, buffer] = placed[i];
    const Bytes after = harness.download(buffer.bytes());
    Bytes& result = run.results.emplace_back();
    if (!argument.name.empty()) {
      result.assign(after.begin() + offset, after.begin() + offset + argument.view.bytes());
      std::ranges::copy(result, image.begin() + offset);
    }
    if (!same_bytes(after, image)) {
      const int64_t place = std::ranges::mismatch(after, image).in1 - after.begin() - offset;
      run.damage = fmt::format("a stray write at byte {} of {}", place, label(argument));
    }
  }
  return run;
}

Comparison KernelCheck::judge(const Run& actual, const Run& expected) const {
  if (!actual.damage.empty()) return {false, actual.damage};
  Comparison all{true, ""};
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const auto& [name, view, start, accuracy, judged] = arguments_[i];
    if (name.empty() || !judged) continue;
    all.include(name, compare(decode(actual.results[i], view), decode(expected.results[i], view),
                              {accuracy, view.dtype, precision()}));
  }
  return all;
}

void KernelCheck::check_updates(const std::function<void(UpdateKernels&)>& call) {
  check_on_harnesses([&](KernelHarness& harness) { call(harness.update_kernels()); });
}

void KernelCheck::check(const Call& call) {
  oracle_.prepare(limits_);
  tested_.prepare(limits_);
  check_on_harnesses([&](KernelHarness& harness) { call(harness.kernels()); });
}

void KernelCheck::check_on_harnesses(const HarnessCall& call) {
  const Run expected = run(oracle_, call, {});
  const Run first = run(tested_, call, {});
  verdict_ = judge(first, expected);
  if (!verdict_.passed) return;

  const Run second = run(tested_, call, {.guard_after = false});
  if (limits_.deterministic && !std::ranges::equal(first.results, second.results, same_bytes)) {
    verdict_ = {false, "the same call gave other bits the second time"};
    return;
  }
  if (!shift_) return;
  for (const Argument& argument : arguments_) {
    const Comparison shifted = judge(run(tested_, call, {.shifted = &argument}), expected);
    if (!shifted.passed) {
      verdict_ = {false, fmt::format("with {} shifted by an element: {}", label(argument), shifted.detail)};
      return;
    }
  }
}

}  // namespace trainer::selftest
