/* What the simulator's tests share: one machine a test, and short names for its calls. */
#ifndef WEIR_TESTS_SIM_RIG_H
#define WEIR_TESTS_SIM_RIG_H

#include <criterion/criterion.h>

#include "base/bytes.h"
#include "sim/sim_driver.h"

#define PAGE (2 * MIB)
#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

#define OK(call) cr_assert_eq(call, WEIR_OK, "%s: %s", #call, weir_last_error())
#define FAILS(call, status) cr_assert_eq(call, status, "%s did not give %s", #call, #status)

/* A call through the driver table. */
#define DRIVE(function, ...) driver->function(driver, __VA_ARGS__)

/* Asserts that exactly count findings, all of this kind, were made since the last such check. */
#define FOUND(count, kind)                                                                                   \
    cr_assert(found(count, kind), "expected %d of %s; %s", (int)(count), #kind, latest_finding())
#define SILENT() cr_assert(found(0, WEIR_SIM_ANY_FINDING), "%s", latest_finding())

#define REFUSED(call, status, kind)                                                                          \
    do {                                                                                                     \
        FAILS(call, status);                                                                                 \
        FOUND(1, kind);                                                                                      \
    } while (0)
#define MISUSE(call) REFUSED(call, WEIR_ERROR_INVALID_ARGUMENT, WEIR_SIM_MISUSE)

extern weir_sim *sim;
extern weir_driver *driver;

/* Replaces the machine, and opens its devices. */
void rig_start(weir_sim_config config);

/* For TestSuite: a machine of two devices. */
void rig_setup(void);
void rig_teardown(void);
#define SIM_SUITE(name) TestSuite(name, .init = rig_setup, .fini = rig_teardown)

bool found(size_t count, weir_sim_finding kind);
const char *latest_finding(void);

/* A random number below bound, from a sequence that is the same in every run. */
size_t below(size_t bound);

static inline char *pointer_to(weir_address address)
{
    return (char *)(uintptr_t)address;
}

static inline weir_address address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

weir_stream new_stream(int device);
weir_stream new_blocking_stream(int device);
weir_event new_event(int device);
weir_handle new_handle(int device, size_t size);
weir_sim_gate *close_gate(weir_stream stream);

/* Usable memory: a handle at a new address, a new handle at one, and a segment. */
char *map_handle(int device, weir_handle handle, size_t size);
char *new_memory(int device, size_t size);
char *new_segment(int device, size_t size);

/* These three are for device 0. */
weir_event recorded_on(weir_stream stream);
bool is_done(weir_event event);
void order(weir_stream first, weir_stream second);

#endif
