// What the SIMD loops share. Highway includes it once for each instruction set, hence the toggling guard.
#if defined(TRAINER_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINER_CPU_SIMD_INL_H
#undef TRAINER_CPU_SIMD_INL_H
#else
#define TRAINER_CPU_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

HWY_INLINE Floats broadcast(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE float sum_of_lanes(Floats values) { return hn::ReduceSum(FloatTag(), values); }

// A vector's place in arrays that are walked together. Only the last may be short; its spare lanes load as 0.
template <typename Tag, bool kWhole>
struct Place {
  int64_t offset;
  size_t count;

  template <typename T>
  HWY_INLINE auto load(const T* array) const {
    const hn::Rebind<T, Tag> tag;
    if constexpr (kWhole) {
      return hn::LoadU(tag, array + offset);
    } else {
      return hn::LoadN(tag, array + offset, count);
    }
  }

  template <typename Vector, typename T>
  HWY_INLINE void store(Vector values, T* array) const {
    const hn::Rebind<T, Tag> tag;
    if constexpr (kWhole) {
      hn::StoreU(values, tag, array + offset);
    } else {
      hn::StoreN(values, tag, array + offset, count);
    }
  }

  // `values`, with `filler` in the spare lanes.
  HWY_INLINE Floats pad(Floats values, float filler) const {
    return kWhole ? values : hn::IfThenElse(hn::FirstN(FloatTag(), count), values, broadcast(filler));
  }
};

// Calls `body` with the `Place` of each vector in arrays of `count` elements.
template <typename Tag = FloatTag, typename Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  const size_t lanes = hn::Lanes(Tag());
  const auto step = static_cast<int64_t>(lanes);
  int64_t offset = 0;
  for (; offset + step <= count; offset += step) body(Place<Tag, true>{offset, lanes});
  if (offset < count) body(Place<Tag, false>{offset, static_cast<size_t>(count - offset)});
}

}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
