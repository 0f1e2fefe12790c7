/* Each scene runs on a fresh machine of two devices, with an allocator and two streams of device 0. The
 * first check that fails ends the program. */
#ifndef WEIR_TESTS_ABI_FIXTURE_H
#define WEIR_TESTS_ABI_FIXTURE_H

#include <string.h>

#include <weir/sim.h>
#include <weir/weir.h>

#define MIB ((size_t)1 << 20)
#define CARD_BYTES (1024 * MIB)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define GIVES(call, status) CHECK((call) == (status))
#define OK(call) GIVES(call, WEIR_OK)
#define SAME_TEXT(text, wanted) CHECK(strcmp(text, wanted) == 0)
_Noreturn void fail(const char *file, int line, const char *condition);

extern weir_sim *sim;
extern weir_allocator *allocator;
extern weir_stream stream, other;

void run_scene(void (*scene)(void));

void *new_block(size_t size);
uint64_t current(weir_pool pool, weir_gauge gauge);

/* Frees the figures. */
uint64_t take_gauge(weir_stats *stats, weir_gauge gauge, weir_reading reading);

void run_comm_scenes(void);
void run_host_scenes(void);
void run_memory_scenes(void);
void run_option_scenes(void);
void run_plugin_scenes(void);
void run_private_scenes(void);
void run_simulator_scenes(void);
void run_work_scenes(void);

#endif
