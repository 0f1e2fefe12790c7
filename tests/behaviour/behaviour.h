/* Behaviours are tests on the public API, written once and built into two programs.
 *
 * On the simulator each is a Criterion test, run under several seeds. On a GPU, starting CUDA is the main
 * cost, so each suite is one Criterion test that runs its behaviours in turn. Either way a behaviour runs
 * both with new_stream giving plain streams and with it giving retained ones, and ends with the fixture's
 * finish. */
#ifndef WEIR_TESTS_BEHAVIOUR_H
#define WEIR_TESTS_BEHAVIOUR_H

#include "check.h"
#include "fixture.h"

#include <criterion/criterion.h>

struct behaviour {
    const char *suite;
    const char *name;
    void (*body)(void);
    bool once; /* for one that takes long and chooses its own seeds and streams */
    struct behaviour *next;
};

#define BEHAVIOUR(suite, name) ON_EITHER_MACHINE(suite, name, false)
#define LONG_BEHAVIOUR(suite, name) ON_EITHER_MACHINE(suite, name, true)

/* For what needs faults on demand, several devices or ranks, virtual time or a count of driver calls. */
#define SIM_BEHAVIOUR(suite, name) ON_SIMULATOR(suite, name, false)
#define LONG_SIM_BEHAVIOUR(suite, name) ON_SIMULATOR(suite, name, true)

#define DECLARE_BEHAVIOUR(suite, name, once)                                                                 \
    static void name(void);                                                                                  \
    static struct behaviour name##_entry = {#suite, #name, name, once, NULL}

#ifdef BEHAVIOUR_ON_GPU

void register_behaviour(struct behaviour *behaviour);
void run_suite(const char *suite);

#define SUITE(suite)                                                                                         \
    Test(suite, on_the_gpu)                                                                                  \
    {                                                                                                        \
        run_suite(#suite);                                                                                   \
    }                                                                                                        \
    struct behaviour

#define ON_EITHER_MACHINE(suite, name, once)                                                                 \
    DECLARE_BEHAVIOUR(suite, name, once);                                                                    \
    __attribute__((constructor)) static void name##_register(void)                                           \
    {                                                                                                        \
        register_behaviour(&name##_entry);                                                                   \
    }                                                                                                        \
    static void name(void)

#define ON_SIMULATOR(suite, name, once) __attribute__((unused)) static void name(void)

#else

void run_behaviour(const struct behaviour *behaviour);

#define SUITE(suite) struct behaviour

#define ON_SIMULATOR(suite, name, once)                                                                      \
    DECLARE_BEHAVIOUR(suite, name, once);                                                                    \
    Test(suite, name)                                                                                        \
    {                                                                                                        \
        run_behaviour(&name##_entry);                                                                        \
    }                                                                                                        \
    static void name(void)

#define ON_EITHER_MACHINE ON_SIMULATOR

#endif
#endif
