#include "soak.h"

#include "actor.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static struct program program;
static uint64_t fingerprint;

machine *acquire_machine(const weir_sim_config *config)
{
    return open_simulator(config);
}

void release_machine(machine *used)
{
    used->close(used);
}

static int threads_of(uint64_t seed)
{
    static const int threads[] = {1, 2, 1, 1, 3, 1, 1, 4};
    return threads[seed % LENGTH(threads)];
}

bool soak_replays(const struct soak *soak, uint64_t seed)
{
    return soak->options.order || threads_of(seed) == 1 || seed % 3 != 0;
}

/* An observer, a recording and frequent checks may each keep the allocator off its fastest path, so most
 * programs have none of them. */
static void outline(const struct soak *soak, uint64_t seed)
{
    static const int intervals[] = {1, 16, 64, 64, 256, 256, 1024, 1024};
    struct dice dice = dice_from(seed * 16 + 15);
    program = (struct program){.seed = seed, .actors = threads_of(seed)};
    if (program.actors > 1 && soak_replays(soak, seed))
        program.order = soak->options.order ? soak->options.order : seed;
    program.style = one_in(&dice, program.actors > 1 ? 3 : 8) ? STYLE_CHURN : STYLE_WHOLE;
    program.routine = program.style == STYLE_WHOLE && one_in(&dice, 8);
    program.steps_between_checks = PICK(&dice, intervals);
    program.steps =
        (int)roll_size(&dice, 9, program.steps_between_checks == 1 || program.style == STYLE_CHURN ? 11 : 14);
    program.intervals = (int)roll(&dice, 6);
    program.mirrored = one_in(&dice, program.routine ? 2 : 6);
    program.peers = one_in(&dice, 3);
    program.folder = one_in(&dice, 4) ? soak->folder : NULL;
}

static void play(void)
{
    program_draw(&program, false);
    program_open(&program);
    program_play(&program, NULL);
    program_close(&program);
    fingerprint = (program.model.fingerprint * 31 + weir_sim_now(m->sim)) * 31 + weir_sim_calls(m->sim, NULL);
}

static bool run_once(const struct soak *soak, struct worker *worker)
{
    alarm(soak->options.patience);
    outline(soak, worker->seed);
    return run_with_fixture(play, worker->seed, false, worker->failure);
}

static bool run_seed(const struct soak *soak, struct worker *worker)
{
    if (!run_once(soak, worker))
        return false;
    uint64_t first = fingerprint;
    if (!soak->options.twice || !soak_replays(soak, worker->seed))
        return true;
    if (!run_once(soak, worker))
        return false;
    if (fingerprint != first)
        (void)snprintf(worker->failure, FAILURE_SIZE,
                       "a second run had other addresses, driver calls or times");
    return fingerprint == first;
}

static void add_counts(struct soak *soak)
{
    uint64_t counts[TALLY_ITEMS];
    tally_take(counts);
    for (size_t i = 0; i < TALLY_ITEMS; i++) {
        soak->counts[i] += counts[i];
        soak->operations += i < TALLY_OPERATIONS ? counts[i] : 0;
    }
}

bool soak_work(struct soak *soak, struct worker *worker)
{
    while (!soak->failed && soak->operations < soak->options.operations) {
        uint64_t seed = soak->next_seed++;
        if (seed > soak->options.last_seed)
            break;
        if (soak->options.replayable && !soak_replays(soak, seed))
            continue;
        worker->seed = seed;
        if (!run_seed(soak, worker))
            return false;
        add_counts(soak);
    }
    return true;
}
