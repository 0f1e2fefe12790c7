/* Steps that change how the allocator is set up, under the others' feet. */
#include "actor.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static void change_ballast(struct actor *actor, size_t wanted)
{
    struct commons *commons = actor_commons(actor);
    size_t most = commons->ballast + m->free_bytes(m, actor->site->device);
    commons->ballast = wanted < most ? wanted : most;
    m->set_ballast(m, actor->site->device, commons->ballast);
    commons->room = actor->program->limit - commons->ballast;
}

/* Takes up to half of a tight program's memory away, or gives it back. A limit may fall below what is
 * reserved. */
void act_change_room(struct actor *actor)
{
    const struct program *program = actor->program;
    size_t taken = one_in(&actor->dice, 2) ? roll(&actor->dice, program->limit / (4 * MIB)) * 2 * MIB : 0;
    if (program->small_card && actor_alone(actor))
        change_ballast(actor, taken);
    if (program->small_card || !program->limit)
        return;
    DO(weir_set_limit, weir, actor->site->device, taken ? program->limit - taken : 0);
    if (actor_alone(actor))
        actor_commons(actor)->room = program->limit - taken;
}

void act_configure(struct actor *actor)
{
    static const char *const settings[] = {
        "slack:0%,max_slack:0%", "slack:5%,max_slack:50%", "in_flight:0",
        "in_flight:4",           "wait_timeout:0",         "wait_timeout:1ms",
        "host_slack:0%",         "host_slack:100%",        "host_slack:1000%"};
    char page[32];
    (void)snprintf(page, sizeof page, "max_page:%zu",
                   one_in(&actor->dice, 2) ? 2 * MIB : actor->program->max_page);
    DO(weir_configure, weir, one_in(&actor->dice, 4) ? page : PICK(&actor->dice, settings));
}

void program_stop_recording(struct program *program)
{
    char path[PATH_MAX];
    if (!program->recording)
        return;
    DO(weir_record_stop, weir);
    OK(weir_record_path(weir, path, sizeof path));
    CHECK(unlink(path) == 0);
    program->recording = false;
}

void act_toggle_recording(struct actor *actor)
{
    struct program *program = actor->program;
    if (!program->folder || atomic_exchange(&program->recorder_busy, true))
        return;
    if (program->recording) {
        program_stop_recording(program);
    } else {
        DO(weir_record_start, weir, program->folder);
        program->recording = true;
    }
    program->recorder_busy = false;
}

/* Among other actors the model could not tell which calls came before a reset of the totals. */
void act_reset_statistics(struct actor *actor)
{
    int device = actor->site->device;
    if (!actor_alone(actor) || one_in(&actor->dice, 2)) {
        DO(weir_reset_peaks, weir, device);
        model_reset_peaks(&actor->program->model, device);
        return;
    }
    program_count_feats(device);
    DO(weir_reset_totals, weir, device);
    model_reset_totals(&actor->program->model, device);
}
