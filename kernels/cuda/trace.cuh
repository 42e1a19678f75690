// Recording what each warpgroup does, and when, for `rankpin bench --trace`. Without
// RANKPIN_TRACE a `Tracer` is empty, and leaves the machine code as it would be without one.
#pragma once

#include "sm90_pipeline.cuh"

namespace rankpin {

// Both are mirrored in kernels/trace/timeline.py.
enum class Role { kProducer, kConsumer };
enum class Activity { kLoad, kWait, kMultiply, kSoftmax, kReduce, kStore };

#ifdef RANKPIN_TRACE

// A track for each warpgroup of the grid: a `TrackHeader`, then a word for each change of activity,
// with the SM's clock above the activity's four bits. What does not fit is dropped.
struct TraceBuffer {
  u32* words;
  u32 track_words;  // a power of two
};
extern "C" {
__constant__ TraceBuffer trace_buffer;
}

struct TrackHeader {
  u64 start_ns, stop_ns;
  u32 start_clock, stop_clock, used_words, sm, role, hidden_cycles;
};

// Operand 0 is the index of the next word, 1 the buffer and 2 the mask of an index within a track.
#define RANKPIN_RECORD(activity)                                         \
  ".reg .pred room; .reg .b32 word; .reg .b64 to;"                       \
  "and.b32 word, %0, %2; setp.ne.u32 room, word, %2;"                    \
  "mov.u32 word, %%clock; mad.lo.u32 word, word, 16, " activity ";"      \
  "mad.wide.u32 to, %0, 4, %1; @room st.global.u32 [to], word; @room add.u32 %0, %0, 1;"

// Every thread that runs a role holds one, and whole warps call it; one thread of each warpgroup
// writes. `begin` and `wait` branch only within their assembly, or ptxas would serialise wgmma.
class Tracer {
 public:
  // Before `wait_on_dependencies`, under which the slow global timer and constant are read.
  RANKPIN_DEVICE Tracer() : start_ns_(nanoseconds()), start_clock_(clock()) {
    const u32 warpgroups = blockDim.x / kWarpgroupThreads;
    first_ = (blockIdx.x * warpgroups + threadIdx.x / kWarpgroupThreads) * trace_buffer.track_words;
    asm volatile("" : "+r"(first_));
  }

  // After `wait_on_dependencies`. `hidden_cycles` of each wait cost nothing, since the tensor cores
  // still have that much queued. Pass `writes` if the role is run by one elected thread.
  RANKPIN_DEVICE void start(Role role, int hidden_cycles = 0,
                            bool writes = threadIdx.x % kWarpgroupThreads == 0) {
    role_ = role;
    if (!writes || !trace_buffer.words) return;
    next_ = first_ + sizeof(TrackHeader) / 4;
    TrackHeader& track = header();
    track.start_ns = start_ns_, track.start_clock = start_clock_;
    asm("mov.u32 %0, %%smid;" : "=r"(track.sm));
    track.role = u32(role), track.hidden_cycles = hidden_cycles;
  }

  // It lasts until the next one begins.
  RANKPIN_DEVICE void begin(Activity activity) {
    asm volatile("{ " RANKPIN_RECORD("%3") " }"
                 : "+r"(next_)
                 : "l"(trace_buffer.words), "r"(trace_buffer.track_words - 1), "r"(u32(activity)));
  }

  // Call it ahead of the barrier's own `wait`. Only a wait that blocks is recorded, and `resumed`
  // begins after it.
  RANKPIN_DEVICE void wait(Mbarrier& barrier, u32 phase, Activity resumed) {
    asm volatile(
        "{ .reg .pred ready; mbarrier.test_wait.parity.shared::cta.b64 ready, [%5], %6;"
        "  @ready bra done; { " RANKPIN_RECORD("%3") " }"
        "  again: mbarrier.try_wait.parity.shared::cta.b64 ready, [%5], %6; @!ready bra again;"
        "  { " RANKPIN_RECORD("%4") " } done: }"
        : "+r"(next_)
        : "l"(trace_buffer.words), "r"(trace_buffer.track_words - 1), "r"(u32(Activity::kWait)),
          "r"(u32(resumed)), "r"(barrier.address()), "r"(phase)
        : "memory");
  }

  RANKPIN_DEVICE void finish() {
    if (next_ == kIdle) return;
    TrackHeader& track = header();
    if (role_ == Role::kProducer) track.stop_ns = nanoseconds();  // a consumer's exit would wait
    track.stop_clock = clock();
    track.used_words = next_ & (trace_buffer.track_words - 1);
  }

 private:
  static constexpr u32 kIdle = ~0u;  // looks like the end of a track, where nothing is written

  RANKPIN_DEVICE TrackHeader& header() const {
    return *reinterpret_cast<TrackHeader*>(trace_buffer.words +
                                           (next_ & -trace_buffer.track_words));
  }

  RANKPIN_DEVICE static u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
  }

  u64 start_ns_;
  u32 start_clock_, first_, next_ = kIdle;
  Role role_ = Role::kConsumer;
};

#else

struct Tracer {
  RANKPIN_DEVICE void start(Role, int = 0, bool = false) {}
  RANKPIN_DEVICE void begin(Activity) {}
  RANKPIN_DEVICE void wait(Mbarrier&, u32, Activity) {}
  RANKPIN_DEVICE void finish() {}
};

#endif

}  // namespace rankpin
