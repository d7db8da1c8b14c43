// The barrier between the blocks that have the same index on every rank.
//
// A block counts its barriers in steps of two, and stores the count in its flag on
// each peer. Counts live in device memory, so a graph can replay a launch, and are
// compared by their difference, so they may wrap.
//
// A block that gives up stores the count plus one before it ends, and so before its
// rank can reuse a buffer. Every read of a peer's buffer is followed by a barrier,
// which therefore fails if that read may have seen the buffer reused.
#pragma once

#include "access.cuh"

constexpr u32 kMaxBlocks = 24, kMaxThreads = 512;

// A block works on at most this many slots of each rank between two barriers.
constexpr u32 kMaxShare = 4 * kMaxThreads;

// The layout of a rank's control memory. layout.go repeats it.
constexpr u64 kBroken = 0;    // u32: one more than the rank that gave up first, or zero
constexpr u64 kCounts = 128;  // u32[kMaxBlocks]
constexpr u64 kFlags = 256;   // u32[kMaxBlocks][kFlagRow]
constexpr u64 kFlagRow = 96;  // whole cache lines
constexpr u64 kScratch = 16384;  // Slot[kMaxBlocks][2][kMaxShare]
static_assert(kFlagRow >= kMaxRanks && kFlags + 4 * kMaxBlocks * kFlagRow <= kScratch, "flags overlap");

enum class Phase { Entry, Exit };

class Barrier {
 public:
  INLINE Barrier(const u64* control, u32 rank, u32 size, u64 status) : own_(control[rank]), status_(status), rank_(rank) {
    if (threadIdx.x >= size) return;
    const u64 row = kFlags + 4 * kFlagRow * blockIdx.x;
    theirs_ = control[threadIdx.x] + row + 4 * rank;
    mine_ = own_ + row + 4 * threadIdx.x;
  }

  // Waits until every rank's earlier work is complete. False means: end the kernel.
  INLINE bool enter() {
    u32 broken = 0;
    if (mine_) {
      count_ = load_relaxed(own_ + kCounts + 4 * blockIdx.x);
      broken = load_relaxed(own_ + kBroken);
    }
    return meet<Phase::Entry>(broken);
  }

  // Waits until this block has done its reads and writes so far on every rank.
  INLINE bool exit() {
    __syncthreads();
    return meet<Phase::Exit>(0);
  }

 private:
  // Thread p deals with rank p.
  template <Phase phase>
  INLINE bool meet(u32 broken) {
    if (mine_) {
      count_ += 2;
      if (!broken) {
        store_release(theirs_, count_);
        broken = await<phase>();
      }
      if (broken) {
        store_relaxed(own_ + kBroken, broken);
        store_relaxed(status_ + kFailedWord, broken);
      }
    }
    if (__syncthreads_or(broken)) {
      if (mine_) {
        store_relaxed(theirs_, count_ + 1);
        __threadfence_system();
      }
      return false;
    }
    if (threadIdx.x == 0) store_relaxed(own_ + kCounts + 4 * blockIdx.x, count_);
    return true;
  }

  // Returns zero once the peer has arrived, or else the value for kBroken.
  template <Phase phase>
  INLINE u32 await() const {
#pragma unroll 1
    for (u32 turn = 1;; turn++) {
      // The comments let a test find a barrier in the PTX and take it out.
      u32 flag;
      if (phase == Phase::Entry)
        asm volatile("ld.acquire.sys.global.u32 %0, [%1]; // entry %2" : "=r"(flag) : "l"(mine_), "r"(count_) : "memory");
      else
        asm volatile("ld.acquire.sys.global.u32 %0, [%1]; // exit %2" : "=r"(flag) : "l"(mine_), "r"(count_) : "memory");
      const int ahead = int(flag - count_);
      if (ahead == 0 || ahead >= 2) return 0;
      if (flag & 1) return threadIdx.x + 1;
      if (turn % kAbortPeriod == 0) {
        if (const u32 broken = load_relaxed(own_ + kBroken)) return broken;
        if (load_relaxed(status_ + kAbortWord)) return rank_ + 1;
      }
    }
  }

  const u64 own_, status_;
  const u32 rank_;
  u64 theirs_ = 0, mine_ = 0;  // zero in threads that have no peer
  u32 count_ = 0;
};
