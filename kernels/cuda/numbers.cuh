// Number types and conversions. NVRTC has no standard headers, so we spell out the few we need.
#pragma once

#define RANKPIN_DEVICE __device__ __forceinline__

namespace rankpin {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

// Named as in Python's table of types. `kPtx` is the name that matrix instructions use.
struct bf16 {
  u16 bits;
  static constexpr char kPtx[] = "bf16";
};
struct fp16 {
  u16 bits;
  static constexpr char kPtx[] = "f16";
};
struct fp8 {
  u8 bits;
  static constexpr char kPtx[] = "e4m3";
};
struct tf32 {
  float value;
  static constexpr char kPtx[] = "tf32";
};
using fp32 = float;
using fp64 = double;

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <bool kCondition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kCondition, class A, class B>
using Conditional = Choice<kCondition, A, B>::Type;

__host__ __device__ constexpr int min_of(int a, int b) { return a < b ? a : b; }
__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Two floats rounded to a 16-bit type, as they lie in memory.
template <class T>
RANKPIN_DEVICE u32 pack(float low, float high) {
  static_assert(sizeof(T) == 2);
  u32 pair;
  asm("cvt.rn.%3x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low), "C"(T::kPtx));
  return pair;
}

// From an accumulator to a stored type, and back.
template <class T, class Real>
RANKPIN_DEVICE T narrow(Real value) {
  if constexpr (sizeof(T) == 2) {
    return T{u16(pack<T>(value, 0.0f))};
  } else {
    return value;
  }
}

RANKPIN_DEVICE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
RANKPIN_DEVICE float widen(fp16 x) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
  return value;
}
RANKPIN_DEVICE float widen(float x) { return x; }
RANKPIN_DEVICE double widen(double x) { return x; }

// The reverse of `pack`.
template <class T>
RANKPIN_DEVICE float2 unpack(u32 pair) {
  return {widen(T{u16(pair)}), widen(T{u16(pair >> 16)})};
}

}  // namespace rankpin
