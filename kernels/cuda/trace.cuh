// Recording what each warpgroup does, and when, for `rankpin bench --trace`. Without
// RANKPIN_TRACE a `Tracer` is empty, and leaves the machine code as it would be without one.
#pragma once

#include "sm90_pipeline.cuh"

namespace rankpin {

// Both are mirrored in kernels/trace/timeline.py.
enum class Role { kProducer, kConsumer };
enum class Activity { kLoad, kWait, kMultiply, kSoftmax, kReduce, kStore };

#ifdef RANKPIN_TRACE

// The start of an activity, which lasts until the next: the SM's clock above four bits for which.
struct TraceEvent {
  u32 word;
};

// A track for each warpgroup of the grid: a `TrackHeader`, then events. What does not fit is
// dropped.
constexpr u32 kTrackBytes = 1 << 17;

struct TraceBuffer {
  u8* tracks;
  u32 last_offset;  // of an event within a track; 0 while there is no buffer
};
extern "C" {
__constant__ TraceBuffer trace_buffer;
}

// The global timer is slow to read. So consumers read it only while they wait for their first
// load, and the producer only when it is done.
struct TrackHeader {
  u64 start_ns, stop_ns;
  u32 start_clock, stop_clock, used_words, sm, role, hidden_cycles;
};

// Operand 0 is the offset of the next event, 1 the tracks and 2 `last_offset`.
#define RANKPIN_RECORD                                                                    \
  ".reg .pred room; .reg .b32 left; .reg .b64 to;"                                        \
  "not.b32 left, %0; and.b32 left, left, %2; setp.ne.u32 room, left, 0;"                  \
  "cvt.u64.u32 to, %0; add.u64 to, to, %1;"                                               \
  "@room st.global.u32 [to], event; @room add.u32 %0, %0, 4;"
#define RANKPIN_BEGIN(activity)                                                           \
  "{ .reg .b32 event; mov.u32 event, %%clock; mad.lo.u32 event, event, 16, " activity ";" \
  RANKPIN_RECORD "}"

// Every thread that runs a role holds one, and whole warps call it; one thread of each warpgroup
// writes. It branches only within its assembly, or ptxas would serialise wgmma.
class Tracer {
 public:
  // After `wait_on_dependencies`. `hidden_cycles` of each wait cost nothing, since the tensor cores
  // still have that much queued.
  RANKPIN_DEVICE void start_consumer(int hidden_cycles = 0) {
    if (threadIdx.x % kWarpgroupThreads || !trace_buffer.tracks) return;
    next_ = first_offset();
    TrackHeader& track = header();
    track.start_ns = nanoseconds(), track.start_clock = clock();
    track.role = u32(Role::kConsumer), track.hidden_cycles = hidden_cycles;
  }

  // It begins to load. Nothing is written yet, since even reading `trace_buffer` would delay that.
  RANKPIN_DEVICE void start_producer(bool writes = true) {
    first_load_ = event(Activity::kLoad);
    if (writes) next_ = first_offset() + sizeof(TraceEvent);
  }

  RANKPIN_DEVICE void begin(Activity activity) { record(event(activity)); }

  // `begin` in two parts, of which the second can wait for idle time. Events may be out of order.
  RANKPIN_DEVICE TraceEvent event(Activity activity) const {
    u32 cycle;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(cycle));
    return {cycle * 16 + u32(activity)};
  }
  RANKPIN_DEVICE void record(TraceEvent event) {
    asm volatile("{ .reg .b32 event; mov.b32 event, %3;" RANKPIN_RECORD "}"
                 : "+r"(next_)
                 : "l"(trace_buffer.tracks), "r"(trace_buffer.last_offset), "r"(event.word));
  }

  RANKPIN_DEVICE void wait_until_empty(Mbarrier& barrier, u32 phase) {
    wait(barrier, phase, Activity::kLoad);
  }
  RANKPIN_DEVICE void wait_until_full(Mbarrier& barrier, u32 phase) {
    wait(barrier, phase, Activity::kMultiply);
  }

  RANKPIN_DEVICE void finish_consumer() {
    if (next_ != kIdle) finish();
  }

  RANKPIN_DEVICE void finish_producer() {
    if (next_ == kIdle || !trace_buffer.tracks) return;
    TrackHeader& track = header();
    *reinterpret_cast<TraceEvent*>(&track + 1) = first_load_;
    track.role = u32(Role::kProducer), track.stop_ns = nanoseconds();
    finish();
  }

 private:
  static constexpr u32 kIdle = ~0u;  // looks like the end of a track, where nothing is written

  // Only a wait that blocks is recorded, and `resumed` begins after it.
  RANKPIN_DEVICE void wait(Mbarrier& barrier, u32 phase, Activity resumed) {
    asm volatile(
        "{ .reg .pred ready; mbarrier.test_wait.parity.shared::cta.b64 ready, [%5], %6;"
        "  @ready bra done;" RANKPIN_BEGIN("%3")
        "  again: mbarrier.try_wait.parity.shared::cta.b64 ready, [%5], %6; @!ready bra again;"
        RANKPIN_BEGIN("%4") "done: }"
        : "+r"(next_)
        : "l"(trace_buffer.tracks), "r"(trace_buffer.last_offset), "r"(u32(Activity::kWait)),
          "r"(u32(resumed)), "r"(barrier.address()), "r"(phase)
        : "memory");
  }

  RANKPIN_DEVICE void finish() {
    TrackHeader& track = header();
    track.stop_clock = clock();
    track.used_words = next_ % kTrackBytes / 4;
    asm("mov.u32 %0, %%smid;" : "=r"(track.sm));
  }

  RANKPIN_DEVICE static u32 first_offset() {
    const u32 track = (blockIdx.x * blockDim.x + threadIdx.x) / kWarpgroupThreads;
    return track * kTrackBytes + sizeof(TrackHeader);
  }

  RANKPIN_DEVICE TrackHeader& header() const {
    return *reinterpret_cast<TrackHeader*>(trace_buffer.tracks + (next_ & -kTrackBytes));
  }

  RANKPIN_DEVICE static u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
  }

  u32 next_ = kIdle;
  TraceEvent first_load_;
};

#else

struct TraceEvent {};

struct Tracer : Untraced {
  RANKPIN_DEVICE void start_consumer(int = 0) {}
  RANKPIN_DEVICE void start_producer(bool = true) {}
  RANKPIN_DEVICE void begin(Activity) {}
  RANKPIN_DEVICE TraceEvent event(Activity) const { return {}; }
  RANKPIN_DEVICE void record(TraceEvent) {}
  RANKPIN_DEVICE void finish_consumer() {}
  RANKPIN_DEVICE void finish_producer() {}
};

#endif

}  // namespace rankpin
