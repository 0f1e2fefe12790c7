/* Short words for scenarios. Each call of Weir in them is a step. */
#ifndef WEIR_TESTS_FAULTS_SCRIPT_H
#define WEIR_TESTS_FAULTS_SCRIPT_H

#include "fault.h"
#include "sweep.h"

#define US ((uint64_t)1000)

/* A call that is not swept, though what it takes from the host is accounted for. */
#define UNFAILED(call) (fault_arm_lifted(), unfailed(call))
#define LIFTED(call) check_status(PLACE(#call), UNFAILED(call), WEIR_OK, NULL)
weir_status unfailed(weir_status status);

enum {
    MOST_BELONGINGS = 32
};

/* What the scenario has at this moment, for the aftermath of a sticky error. Blocks are found by a walk. */
extern struct belongings {
    void *pinned[MOST_BELONGINGS];
    weir_stream streams[DEVICES][MOST_BELONGINGS];
    size_t stream_count[DEVICES];
    weir_comm comms[DEVICES];
    machine_gate *gate;
    weir_stream capturing;
    weir_private_pool *private_pool;
    bool had_private_pool;
    bool has_peers;
    size_t ballast;
    weir_work work;
} belongings;

void script_start(void);
void script_open_gates(void);

uint64_t device_gauge(int device, weir_gauge gauge);
uint64_t host_gauge(weir_gauge gauge);

weir_stream open_stream(int device); /* retained or not, as the setting says */
weir_stream open_retained_stream(void);
void fill_card(size_t room);         /* with ballast, but for room */
void close_gate(weir_stream stream); /* one at a time */

/* A capture, inside Weir's bracket. It must still be valid at its end. */
void begin_capture(weir_stream stream);
machine_graph *end_capture(void);

/* Each allocates and paints. */
struct block get_on(int device, size_t size, weir_stream stream);
struct block get(size_t size, weir_stream stream);
struct block get_comm(weir_comm_pool *pool, size_t size, weir_stream stream);
struct block get_private(size_t size, weir_stream stream);
struct block get_pinned(size_t size); /* on the host */

/* Each verifies the block a little later, so that it is freed under pending work. */
void put(struct block block, weir_stream stream);
void put_unjoined(struct block block, weir_stream stream);
void put_pinned(struct block buffer, int device, weir_stream stream);
void forget_pinned(struct block buffer); /* after another free */

/* Has reader verify the block long after writer's work so far, and tells Weir nothing. */
void read_late(struct block block, weir_stream reader, weir_stream writer);

void open_private_pool(weir_private_info info);
void release_private_pool(void);
weir_comm_pool *default_comm_pool(int device);

/* A communicator with a rank on each of the first devices, in belongings.comms. */
void make_comms(int ranks, uint32_t flags);
void attach(weir_comm_pool *pool, weir_comm comm);

/* Holds each file in the latest folder to the format, and removes them all. */
void read_and_remove_recordings(void);

weir_work start_work(weir_work_info info, struct block block);

#endif
