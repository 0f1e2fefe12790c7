#include "ipc/source.h"

#include <stdlib.h>

static bool sit_down(struct source *source)
{
    source->seat = weir_seat_take(source->board);
    source->ended = !source->seat;
    sem_post(&source->tried_seat);
    return source->seat != NULL;
}

static bool follow(void *argument)
{
    struct source *source = argument;
    if (!source->seat && !sit_down(source))
        return false;
    uint32_t withdrawals = weir_board_withdrawals(source->board);
    bool alive = weir_board_is_alive(source->board);
    bool clean = (alive && withdrawals == source->swept) || source->sweep(source->context);
    if (clean)
        source->swept = withdrawals;
    if (source->stopping || (clean && !alive)) {
        weir_seat_leave(source->seat);
        source->ended = true;
        return false;
    }
    weir_seat_rest(source->board, source->seat, withdrawals);
    return true;
}

/* The seat went with the thread that had it. */
static void forget_seat(void *argument)
{
    ((struct source *)argument)->seat = NULL;
}

static bool start_following(struct source *source)
{
    source->thread = (struct lasting_thread){
        .name = "weir-importer", .step = follow, .resume = forget_seat, .context = source};
    source->swept = weir_board_withdrawals(source->board);
    if (weir_lasting_thread_start(&source->thread) != WEIR_OK)
        return false;
    while (sem_wait(&source->tried_seat) != 0)
        ;
    return source->seat != NULL;
}

struct source *weir_source_start(const struct channel_name *name, int descriptor, bool (*sweep)(void *),
                                 void *context)
{
    struct source *source = malloc(sizeof *source);
    if (!source)
        return NULL;
    *source = (struct source){
        .name = *name, .board = weir_board_open(descriptor), .sweep = sweep, .context = context};
    sem_init(&source->tried_seat, 0, 0);
    if (source->board && start_following(source))
        return source;
    weir_source_stop(source);
    return NULL;
}

void weir_source_stop(struct source *source)
{
    source->stopping = true;
    if (source->board) {
        weir_board_wake(source->board);
        weir_lasting_thread_join(&source->thread);
    }
    weir_board_close(source->board);
    sem_destroy(&source->tried_seat);
    free(source);
}
