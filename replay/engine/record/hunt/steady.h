/*
 * A hunt's clock and its random numbers. The clock follows the steps, and not the host, so that a
 * run is the same on any host and under any load.
 */
#pragma once

/* About the speed of the engine, so that a guest gets as much done between two ticks as usual. */
#define BW_NS_PER_STEP 4

typedef struct BwSteady {
    /* The clock stands at `ns` in the step at `time`. */
    int64_t ns;
    uint64_t time;
    uint64_t random;
} BwSteady;

extern BwSteady bw_steady;

/* Moves the clock on to the step at this time. Devices read it as it stands. */
static inline void bw_steady_reach(uint64_t time)
{
    bw_steady.ns += (int64_t)(time - bw_steady.time) * BW_NS_PER_STEP;
    bw_steady.time = time;
}
