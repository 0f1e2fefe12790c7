/* The allocator's place in a process: forks, threads' errors, and the shared allocator. */
#include "behaviour.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(process);

#define CHILD_PATIENCE_S 120

static void in_a_forked_child(void (*body)(void *), void *argument)
{
    int ends[2];
    char failure[FAILURE_SIZE] = "";
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(CHILD_PATIENCE_S);
        bool passed = attempt(body, argument, NULL, failure);
        _exit(write(ends[1], failure, sizeof failure) > 0 && passed ? 0 : 1);
    }
    close(ends[1]);
    int status = -1;
    bool answered = read(ends[0], failure, sizeof failure) > 0;
    close(ends[0]);
    if (waitpid(child, &status, 0) != child || status != 0)
        fail_at(PLACE("in the child"), "%s", answered ? failure : "it hung or crashed");
}

struct inheritance {
    weir_stream stream;
    struct block compute, unjoined, comm;
    weir_comm_pool *pool;
};

static struct inheritance make_inheritance(void)
{
    weir_stream stream = new_stream();
    return (struct inheritance){stream, take(BIG, stream), take(KIB, stream), take_comm(MIB, stream),
                                default_pool()};
}

static void free_but_fail_to_allocate(void *argument)
{
    struct inheritance *own = argument;
    void *pointer = NULL;
    OK(weir_free(weir, own->compute.pointer, own->stream));
    OK(weir_free_unjoined(weir, own->unjoined.pointer));
    OK(weir_free(weir, own->comm.pointer, own->stream));
    REFUSED(weir_alloc(weir, 0, MIB, own->stream, &pointer), WEIR_ERROR_INVALID_STATE, "fork");
    REFUSED(weir_comm_alloc(own->pool, MIB, own->stream, &pointer), WEIR_ERROR_INVALID_STATE, "fork");
}

static void do_the_same_with_no_driver_call(void *argument)
{
    uint64_t calls = m->sim ? weir_sim_calls(m->sim, NULL) : 0;
    free_but_fail_to_allocate(argument);
    OK(weir_destroy(weir));
    if (m->sim)
        CHECK_EQ(weir_sim_calls(m->sim, NULL), calls);
}

BEHAVIOUR(process, a_forked_child_frees_without_the_driver_and_cannot_allocate)
{
    start(NULL);
    struct inheritance inheritance = make_inheritance();
    in_a_forked_child(do_the_same_with_no_driver_call, &inheritance);
    check_usable();
    give_back(inheritance.compute, inheritance.stream);
    give_back(inheritance.comm, inheritance.stream);
}

static void allocate_and_free(void *unused)
{
    (void)unused;
    check_usable();
}

SIM_BEHAVIOUR(process, a_child_forked_before_any_device_started_allocates)
{
    start(NULL);
    in_a_forked_child(allocate_and_free, NULL);
}

static void keep_the_locks_busy(void *stop)
{
    for (int i = 0; i < 200000 && !*(atomic_bool *)stop; i++) {
        void *pointer = NULL;
        OK(weir_alloc(weir, 0, MIB, NULL, &pointer));
        OK(weir_free_unjoined(weir, pointer));
    }
}

BEHAVIOUR(process, a_child_forked_while_another_thread_allocates_does_not_hang)
{
    start(NULL);
    struct inheritance inheritance = make_inheritance();
    atomic_bool stop = false;
    struct helper busy;
    helper_start(&busy, keep_the_locks_busy, &stop);
    for (int i = 0; i < 10; i++)
        in_a_forked_child(free_but_fail_to_allocate, &inheritance);
    stop = true;
    helper_join(&busy);
}

static void make_another_error(void *unused)
{
    (void)unused;
    REFUSED(weir_configure(weir, "theirs:1"), WEIR_ERROR_INVALID_OPTION, "theirs");
}

BEHAVIOUR(process, each_thread_has_its_own_last_error)
{
    start(NULL);
    REFUSED(weir_configure(weir, "ours:1"), WEIR_ERROR_INVALID_OPTION, "ours");
    on_another_thread(make_another_error, NULL);
    CHECK_MENTIONS(weir_last_error(), "ours");
}

static void get_default(void *allocator)
{
    OK(weir_default(allocator));
}

BEHAVIOUR(process, the_default_allocator_is_shared_and_cannot_be_destroyed)
{
    weir_allocator *ours = NULL;
    weir_allocator *theirs = NULL;
    on_another_thread(get_default, &theirs);
    get_default(&ours);
    CHECK(ours != NULL && ours == theirs);
    CHECK(weir_destroy(ours) != WEIR_OK);
    CHECK_MENTIONS(weir_last_error(), "default");
    OK(weir_configure(ours, "limit:0"));
}

BEHAVIOUR(process, the_library_has_the_version_of_its_headers)
{
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", WEIR_VERSION_MAJOR, WEIR_VERSION_MINOR, WEIR_VERSION_PATCH);
    CHECK(strcmp(weir_version(), version) == 0);
}
