#include "streams/work_events.h"

enum progress {
    TOLD_BEGUN,
    TOLD_FENCED,
    TOLD_COMPLETED,
    TOLD_FAILED
};

enum {
    PROGRESS_BITS = 2,
    EPOCH_BITS = 14
};

/* Neither a slot's earlier item nor an earlier run of the tape is mistaken for this one. */
static uint64_t told_as(const struct tape *tape, uint64_t sequence, enum progress progress)
{
    return (sequence << EPOCH_BITS | tape->epoch % (1U << EPOCH_BITS)) << PROGRESS_BITS | progress;
}

static uint32_t flags_of(const struct work *work)
{
    return (work->point_to_point ? WORK_POINT_TO_POINT : 0U) |
           (work->on_current_stream ? WORK_ON_CURRENT_STREAM : 0U) |
           (work_captured(work) ? WORK_CAPTURED : 0U);
}

/* The tape has been entered. */
static void put_end(struct tape *tape, struct work *work)
{
    weir_work_record record;
    if (!weir_entry_read(&work->entry, 0, &record))
        return;
    uint64_t progress = work->told - told_as(tape, record.sequence, TOLD_BEGUN);
    bool failed = record.state == WEIR_WORK_FAILED && progress < TOLD_FAILED;
    if (!failed && !(record.state == WEIR_WORK_COMPLETED && progress == TOLD_FENCED))
        return;
    work->told = told_as(tape, record.sequence, failed ? TOLD_FAILED : TOLD_COMPLETED);
    weir_tape_put(tape,
                  &(struct event){.kind = EVENT_WORK_ENDED, .id = record.sequence, .value = record.failure});
    if (failed) /* the process may be about to die */
        weir_ticker_nudge(tape->writer);
}

void weir_tell_work(struct works *works, struct work *work, uint32_t communicator, uint64_t age)
{
    struct tape *tape = works_tape(works);
    weir_work_record record;
    weir_entry_read(&work->entry, 0, &record);
    struct event event = {.kind = EVENT_WORK,
                          .id = record.sequence,
                          .stream = work_captured(work) ? 0 : stream_number(work->stream),
                          .size = record.bytes,
                          .tag = tape_name(tape, weir_label_if_room(record.name)),
                          .value = communicator,
                          .extra = age,
                          .flags = flags_of(work)};
    if (!weir_tape_enter(tape))
        return;
    weir_tape_put(tape, &event);
    work->told = told_as(tape, record.sequence, TOLD_BEGUN);
    weir_tape_leave(tape);
}

void weir_tell_work_fenced(struct works *works, struct work *work)
{
    struct tape *tape = works_tape(works);
    struct event event = {.kind = EVENT_WORK_ENQUEUED, .id = work_sequence(work), .value = work->fence.tick};
    if (work_captured(work)) {
        event.kind = EVENT_WORK_RETIRED;
        event.stream = stream_number(work->stream);
    }
    if (!weir_tape_enter(tape))
        return;
    weir_tape_put(tape, &event);
    if (work->told == told_as(tape, event.id, TOLD_BEGUN))
        work->told = told_as(tape, event.id, TOLD_FENCED);
    put_end(tape, work);
    weir_tape_leave(tape);
}

void weir_tell_work_end(struct works *works, struct work *work)
{
    struct tape *tape = works_tape(works);
    if (!weir_tape_enter(tape))
        return;
    put_end(tape, work);
    weir_tape_leave(tape);
}

void weir_try_telling_work_end(struct works *works, struct work *slot)
{
    struct tape *tape = works_tape(works);
    if (!tape_running(tape))
        return;
    if (!weir_tape_try(tape)) {
        tape->behind = true;
        return;
    }
    put_end(tape, slot);
    weir_tape_leave(tape);
}

void weir_tell_missed_work_ends(void *context)
{
    struct works *works = context;
    for (unsigned row = 0; row < SLOT_ROWS && works->slots.rows[row]; row++) {
        for (size_t i = 0; i < (size_t)SLOT_FIRST_ROW << row; i++) {
            struct work *slot = &works->slots.rows[row][i];
            if (entry_completed(&slot->entry) || entry_failed(&slot->entry))
                weir_try_telling_work_end(works, slot);
        }
    }
}
