/* The sweep's own checks. Each scenario here has a step that is sound until something fails, and then wrong
 * in one way. The sweep must say which. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "script.h"
#include "sim/sim_driver.h"

static void expect_caught(void (*body)(void), const char *complaint, const char *run)
{
    char failure[FAILURE_SIZE];
    bool passed = sweep("planted", &(struct scenario){.body = body, .settings = RETAINED}, failure);
    cr_assert(!passed, "the sweep found nothing");
    cr_assert(strstr(failure, complaint) && strstr(failure, run), "the sweep said: %s", failure);
}

#define CAUGHT(name, complaint, run)                                                                         \
    static void name(void);                                                                                  \
    Test(checks, name)                                                                                       \
    {                                                                                                        \
        expect_caught(name, complaint, run);                                                                 \
    }                                                                                                        \
    static void name(void)

/* One host allocation, which follows the allocator's own. */
static weir_status take_and_give_memory(void)
{
    void *volatile memory = malloc(1);
    weir_status status = memory ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
    free(memory);
    return status;
}

#define AT_THAT_ALLOCATION "host memory at call 2"

static void *volatile kept;

static weir_status leak_memory(void)
{
    weir_status status = take_and_give_memory();
    kept = status == WEIR_OK ? NULL : malloc(123);
    return status;
}

CAUGHT(leaked_memory, "leaked allocations: 1, one of 123 bytes", AT_THAT_ALLOCATION)
{
    STEP(leak_memory());
}

static weir_status leak_a_descriptor(void)
{
    weir_status status = take_and_give_memory();
    if (status != WEIR_OK)
        CHECK(open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0);
    return status;
}

CAUGHT(a_leaked_descriptor, "leaked descriptors: 1", AT_THAT_ALLOCATION)
{
    STEP(leak_a_descriptor());
}

static void *idle(void *nothing)
{
    return nothing;
}

static weir_status leak_a_thread(void)
{
    pthread_t thread;
    weir_status status = take_and_give_memory();
    if (status != WEIR_OK)
        CHECK(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_detach(thread) == 0);
    return status;
}

CAUGHT(a_leaked_thread, "leaked threads: 1", AT_THAT_ALLOCATION)
{
    STEP(leak_a_thread());
}

static weir_status leak_an_event(void)
{
    weir_driver *driver = weir_sim_driver(m->sim);
    weir_event event;
    WEIR_TRY(driver->event_create(driver, 0, &event));
    return driver->event_destroy(driver, 0, event);
}

CAUGHT(a_leaked_event, "weir_sim_resources", "driver error")
{
    open_stream(0);
    STEP(leak_an_event());
}

static weir_status give_no_cause(void)
{
    void *volatile memory = malloc(1);
    weir_status status = memory ? WEIR_OK : WEIR_ERROR_OUT_OF_HOST_MEMORY;
    free(memory);
    return status;
}

CAUGHT(an_error_without_a_cause, "\"no cause was given\" does not mention", AT_THAT_ALLOCATION)
{
    STEP(give_no_cause());
}

CAUGHT(the_wrong_status, "got WEIR_ERROR_CUDA, not WEIR_ERROR_OUT_OF_HOST_MEMORY", AT_THAT_ALLOCATION)
{
    STEP(take_and_give_memory() == WEIR_OK ? WEIR_OK : WEIR_ERROR_CUDA);
}

CAUGHT(a_failure_that_outlasts_its_fault, "got WEIR_ERROR_OUT_OF_HOST_MEMORY, not WEIR_OK",
       AT_THAT_ALLOCATION)
{
    weir_status status = WEIR_OK;
    STEP(status = status == WEIR_OK ? take_and_give_memory() : status);
}

static weir_status survive_one_failure(void)
{
    for (int tries = 0; tries < 2; tries++)
        if (take_and_give_memory() == WEIR_OK)
            return WEIR_OK;
    return WEIR_ERROR_INVALID_STATE;
}

CAUGHT(a_fault_that_needs_two_failures, "got WEIR_ERROR_INVALID_STATE", "host memory from call")
{
    STEP(survive_one_failure());
}

static weir_status keep_half(weir_stream stream, void *pointers[2])
{
    WEIR_TRY(weir_alloc(weir, 0, KIB, stream, &pointers[0]));
    return weir_alloc(weir, 0, 4 * MIB, stream, &pointers[1]);
}

CAUGHT(a_failed_call_that_keeps_a_block, "the live blocks have changed", "driver error")
{
    weir_stream stream = open_stream(0);
    void *pointers[2];
    STEP(keep_half(stream, pointers));
    for (size_t i = 0; i < LENGTH(pointers); i++)
        STEP(weir_free(weir, pointers[i], stream));
}

static weir_status ignore(weir_status status)
{
    (void)status;
    return WEIR_OK;
}

CAUGHT(a_block_that_is_never_freed, "WEIR_GAUGE_RESERVED_BYTES) == 0", "driver error")
{
    weir_stream stream = m->stream_create(m, 0, false);
    struct block block = get(KIB, stream);
    STEP(ignore(weir_free(weir, block.pointer, stream)));
}

CAUGHT(a_skipped_fence, "race", "driver error")
{
    weir_stream stream = open_stream(0), reader = m->stream_create(m, 0, false);
    struct block block = get(KIB, stream);
    read_late(block, reader, stream);
    STEP(ignore(weir_record_stream(weir, block.pointer, reader)));
    put(block, stream);
    put(get(KIB, stream), stream);
}

CAUGHT(a_change_that_the_observer_missed, "mirror.c", AT_THAT_ALLOCATION)
{
    TRY(take_and_give_memory(), .wanted = WEIR_OK)
    OK(weir_set_observer(weir, NULL, NULL));
    weir_stream stream = open_stream(0);
    put(get(KIB, stream), stream);
}

static weir_status ask_the_driver(void)
{
    weir_driver *driver = weir_sim_driver(m->sim);
    return driver->free_bytes(driver, 0, &(size_t){0});
}

static weir_status wait_out_a_lost_device(void)
{
    weir_status status = ask_the_driver();
    while (status == WEIR_ERROR_DEVICE_LOST)
        status = ask_the_driver();
    return status;
}

CAUGHT(a_spin_after_a_sticky_error, "it spins", "sticky error")
{
    open_stream(0);
    STEP(wait_out_a_lost_device());
}

static weir_status never_capturing(weir_driver *driver, int device, weir_stream stream, bool *capturing)
{
    (void)driver, (void)device, (void)stream;
    *capturing = false;
    return WEIR_OK;
}

/* The allocator is kept from hearing of the loss, so it gives out the freed block. */
CAUGHT(reuse_after_a_sticky_error, "got WEIR_OK, not WEIR_ERROR_DEVICE_LOST", "sticky error")
{
    weir_stream stream = open_stream(0);
    put(get(KIB, stream), stream);
    weir_sim_driver(m->sim)->stream_capturing = never_capturing;
    STEP(ask_the_driver());
}
