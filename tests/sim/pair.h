/* Two ranks of a communicator, each with a stream and a segment, for the tests of the simulated NCCL. */
#ifndef WEIR_TESTS_SIM_PAIR_H
#define WEIR_TESTS_SIM_PAIR_H

#include <string.h>

#include "tests/sim/rig.h"

#define SEGMENT (2 * PAGE)

#define PAIR_SUITE(name) TestSuite(name, .init = pair_setup, .fini = rig_teardown)
#define SAID(words) cr_assert(strstr(latest_finding(), words), "%s", latest_finding())
#define COUNTED(all, zero_copy, in_windows)                                                                  \
    cr_assert(counted(all, zero_copy, in_windows), "the counts are not %d, %d and %d", all, zero_copy,       \
              in_windows)

extern weir_comm comms[2];
extern weir_stream streams[2];
extern char *segments[2];

/* Rank 0 is on device 0. pair_setup puts rank 1 on device 1, with no flags. */
void make_ranks(int second_device, uint32_t flags);
void pair_setup(void);

/* Both start at the rank's segment. */
void *register_on(int rank, size_t size);
void *window_on(int rank);

/* The offsets are into the rank's segment. */
void reduce(int rank, size_t from, size_t to, size_t size);

enum weir_comm_state state_of(int rank);
bool counted(int collectives, int eligible, int symmetric);

#endif
