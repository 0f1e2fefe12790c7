#include "tools/report/wording.h"

#include <inttypes.h>

#include <weir/work.h>

#include "base/bytes.h"
#include "tools/report/phrases.h"
#include "tools/report/stall.h"

struct outputs {
    FILE *summary, *advice, *command;
    bool several_ranks;
};

static void say_title(const struct outputs *outputs, const struct finding *finding, const char *title)
{
    fputs(title, outputs->summary);
    if (outputs->several_ranks) {
        fputs(" on ", outputs->summary);
        weir_say_ranks(outputs->summary, &finding->ranks);
    }
    if (finding->ranks.count > 1) {
        fputs(". On ", outputs->summary);
        weir_say_text(outputs->summary, finding->rank->label);
    }
    fputs(": ", outputs->summary);
}

static void say_replay(const struct outputs *outputs, const struct summary *rank, const char *conf)
{
    fprintf(outputs->command, "%sweir replay ", conf);
    weir_say_shell_word(outputs->command, rank->path);
}

static void say_largest(FILE *out, const struct share *shares, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        fprintf(out, "%s%s with ", i ? "; " : "", BYTES_TEXT(shares[i].bytes));
        weir_say_item(out, &shares[i]);
    }
}

/* The most that the allocator could have reserved, or what it had if the trace does not say. */
static uint64_t budget_of(const struct summary *rank, const struct memory_state *state)
{
    uint64_t on_card = rank->card ? excess(rank->card, state->outside) : UINT64_MAX;
    uint64_t budget = min_u64(on_card, state->limit ? state->limit : UINT64_MAX);
    return budget == UINT64_MAX ? state->all.reserved : budget;
}

static enum pool_kind most_cached(const struct memory_state *state, enum pool_kind from)
{
    enum pool_kind most = from;
    for (enum pool_kind kind = from; kind < POOL_KINDS; kind++)
        if (weir_cached_bytes(&state->pools[kind]) > weir_cached_bytes(&state->pools[most]))
            most = kind;
    return most;
}

static void advise_on_cache(FILE *out, const struct memory_state *state, enum pool_kind kind)
{
    static const char *const cures[POOL_KINDS] = {
        [POOL_KIND_COMPUTE] = "; max_slack and max_page bound that",
        [POOL_KIND_REGISTERED] = "; weir_comm_trim on every rank gives idle segments back",
        [POOL_KIND_SYMMETRIC] = "; reserve smaller windows, or release them on every rank",
        [POOL_KIND_PRIVATE] = "; release the graphs and pools that are done with, or share one pool"};
    fprintf(out, "%s lay unused in %s pools%s.", BYTES_TEXT(weir_cached_bytes(&state->pools[kind])),
            weir_pool_kind_name(kind), cures[kind]);
}

static bool leaks_much(const struct summary *rank)
{
    uint64_t leaked = 0;
    for (size_t i = 0; i < rank->growth_count; i++)
        leaked += rank->growths[i].kind == GROWTH_LEAK ? rank->growths[i].share.bytes : 0;
    return leaked && leaked >= min_u64(rank->oom.request.bytes, rank->oom.state.all.live / 20);
}

/* A limit that is missed by a hair reads the same as the need. */
static void advise_on_limit(FILE *out, uint64_t limit, uint64_t need)
{
    fprintf(out, "The card had room: raise the limit option from %s", BYTES_TEXT(limit));
    if (strcmp(BYTES_TEXT(limit), BYTES_TEXT(need)) != 0)
        fprintf(out, " to over %s.", BYTES_TEXT(need));
    else
        fprintf(out, ". This request went %s over it, and later ones may need more.",
                BYTES_TEXT(need - limit));
}

static void advise_on_oom(const struct outputs *outputs, const struct summary *rank)
{
    const struct memory_state *state = &rank->oom.state;
    uint64_t size = min_u64(rank->oom.request.bytes, TRACE_SIZE_LIMIT);
    uint64_t need = excess(state->all.live, state->all.overflow) + size;
    uint64_t budget = budget_of(rank, state), cached = weir_cached_bytes(&state->all);
    uint64_t missing = max_u64(excess(size, excess(budget, state->all.reserved)), 1);
    enum pool_kind idle = most_cached(state, POOL_KIND_REGISTERED);
    FILE *out = outputs->advice;
    /* A little of what is reserved always lies unused, between blocks. */
    uint64_t taken = need + (cached <= budget / 50 && need <= budget ? cached : 0);
    if (leaks_much(rank)) {
        fputs("Stop the leak first: more memory would only put this off.", out);
    } else if (rank->facts.kind == TRACE_SNAPSHOT && cached + state->all.held >= missing) {
        fprintf(out, "PyTorch had %s reserved beyond live. See whether it fits on Weir:",
                BYTES_TEXT(cached + state->all.held));
        say_replay(outputs, rank, "");
    } else if (state->limit && taken > state->limit && taken + state->outside <= rank->card) {
        advise_on_limit(out, state->limit, taken);
    } else if (need <= budget && state->all.held >= missing) {
        fputs("It would have fitted but for the held blocks: wait for the work that holds them first.", out);
    } else if (need <= budget && cached) {
        advise_on_cache(out, state,
                        weir_cached_bytes(&state->pools[idle]) >= min_u64(missing, cached / 2 + 1)
                            ? idle
                            : POOL_KIND_COMPUTE);
    } else if (need <= rank->card && state->outside >= rank->card / 16) {
        fprintf(out, "It would have fitted but for the %s outside Weir: look for another process or library.",
                BYTES_TEXT(state->outside));
    } else if (need <= budget && rank->card) {
        fputs("By the latest figures there was room: look for a process or library that took it just then.",
              out);
    } else {
        fprintf(out,
                "Live blocks%s and the request come to %s, so no allocator would help: free %s, or use a "
                "larger card.",
                state->all.overflow ? " on the card" : "", BYTES_TEXT(need),
                BYTES_TEXT(need > budget ? need - budget : missing));
        if (rank->facts.kind == TRACE_RECORDING && rank->oom.pool == POOL_KIND_COMPUTE)
            fputs(" If it is rare, enough of the overflow option lets it go on in slow host memory.", out);
    }
}

static void word_oom(const struct outputs *outputs, const struct finding *finding)
{
    const struct oom *oom = &finding->rank->oom;
    const struct memory_state *state = &oom->state;
    FILE *out = outputs->summary;
    say_title(outputs, finding, "Out of memory");
    if (oom->count > 1)
        fprintf(out, "%s times; last ", COUNT_TEXT(oom->count));
    weir_say_when(out, finding->rank, state);
    fprintf(out, ", asking the %s pool for %s", weir_pool_kind_name(oom->pool),
            BYTES_TEXT(oom->request.bytes));
    if (oom->request.tag || oom->request.stack) {
        fputs(" with ", out);
        weir_say_share(out, &oom->request);
    }
    fprintf(out, ". %s was live, %s held, %s cached", BYTES_TEXT(state->all.live),
            BYTES_TEXT(state->all.held), BYTES_TEXT(weir_cached_bytes(&state->all)));
    if (state->all.overflow)
        fprintf(out, " (%s of all that in host pages)", BYTES_TEXT(state->all.overflow));
    if (state->outside_known)
        fprintf(out, ", %s outside", BYTES_TEXT(state->outside));
    if (finding->rank->card)
        fprintf(out, ", on a card of %s", BYTES_TEXT(finding->rank->card));
    fputs(oom->breakdown.count ? ". Largest: " : "", out);
    say_largest(out, oom->breakdown.shares, min_u64(oom->breakdown.count, 3));
    fputc('.', out);
    advise_on_oom(outputs, finding->rank);
}

static void word_overflow(const struct outputs *outputs, const struct finding *finding)
{
    const struct overflow *overflow = &finding->rank->overflow;
    FILE *out = outputs->summary;
    say_title(outputs, finding, "Overflow");
    fprintf(out, "up to %s lay in slow host memory, for ", BYTES_TEXT(overflow->peak));
    if (overflow->count)
        weir_say_count(out, overflow->count, "allocation");
    else
        fputs("allocations before the trace began", out);
    for (size_t i = 0; i < min_u64(overflow->breakdown.count, 3); i++) {
        const struct share *share = &overflow->breakdown.shares[i];
        fputs(i ? "; " : ". The most: ", out);
        weir_say_count(out, share->blocks, "time");
        fprintf(out, ", %s in all, with ", BYTES_TEXT(share->bytes));
        weir_say_share(out, share);
    }
    fputc('.', out);
    fprintf(outputs->advice,
            "Those are the requests that met a full card. If they are frequent, lower the peak by %s, or use "
            "a larger card.",
            BYTES_TEXT(overflow->peak));
}

static const char *fate_of(const struct stall *stall)
{
    static const char *const failures[] = {[WEIR_FAILURE_TIMEOUT] = "timed out after",
                                           [WEIR_FAILURE_NCCL] = "failed in NCCL after",
                                           [WEIR_FAILURE_REMOTE] = "failed on a peer after",
                                           [WEIR_FAILURE_ABORTED] = "was aborted after"};
    if (stall->kind == STALL_FAILED)
        return stall->failure <= WEIR_FAILURE_ABORTED ? failures[stall->failure] : "failed after";
    if (stall->kind == STALL_STREAM)
        return "made a wait time out, and was not seen to advance in the last";
    return stall->kind == STALL_NOT_ENQUEUED ? "was begun but not enqueued in the last"
                                             : "was not seen to end in the last";
}

static void advise_on_stall(FILE *out, const struct finding *finding)
{
    const struct stall *stall = finding->stall;
    if (finding->others.count) {
        fputs("Look at ", out);
        weir_say_text(out, finding->others.items[0]->label);
        fputs(finding->others.items[0]->facts.cut_short
                  ? ", whose recording is cut short: it died, or was stuck until it was killed."
                  : ": it left early, or took a path without this collective.",
              out);
    } else if (stall->kind != STALL_NOT_ENDED || stall->timed_out || stall->polled_age >= LONG_UNFINISHED) {
        fputs("Look for a rank that is slow, dead or in another collective, and at NCCL's log.", out);
    } else {
        fputs(
            "Look for a rank that is slow, dead or in another collective. If the job was only idle, the work "
            "may have ended unseen.",
            out);
    }
}

static void word_stall(const struct outputs *outputs, const struct finding *finding)
{
    const struct stall *stall = finding->stall;
    FILE *out = outputs->summary;
    say_title(outputs, finding, stall->kind == STALL_STREAM ? "Stalled stream" : "Stalled collective");
    if (stall->kind != STALL_STREAM) {
        fputs(stall->name ? "\"" : "", out);
        weir_say_text(out, stall->name ? stall->name : "unnamed work");
        fprintf(out, "%s, sequence number %" PRIu64 ", of %s on ", stall->name ? "\"" : "", stall->sequence,
                BYTES_TEXT(stall->bytes));
    }
    weir_say_stream(out, stall->stream, stall->handle);
    fprintf(out, " %s %s. %s of freed blocks is held behind it", fate_of(stall), TIME_TEXT(stall->age),
            BYTES_TEXT(stall->held));
    if (finding->others.count) {
        fputs("; ", out);
        weir_say_ranks(out, &finding->others);
        fputs(" never began it", out);
    }
    fputc('.', out);
    advise_on_stall(outputs->advice, finding);
}

static void say_step(FILE *out, bool placement, const struct step *step)
{
    if (!placement) {
        fputs(" began \"", out);
        weir_say_text(out, step->tag ? step->tag : "");
        fprintf(out, "\" of %s bytes", COUNT_TEXT(step->size));
        return;
    }
    fprintf(out, " put %s bytes in segment %" PRIu64 " at offset %s", COUNT_TEXT(step->size), step->segment,
            COUNT_TEXT(step->offset));
    if (step->tag || step->stack) {
        struct share share = share_at(step->tag, step->stack);
        fputs(", with ", out);
        weir_say_share(out, &share);
    }
}

static void word_divergence(const struct outputs *outputs, const struct finding *finding)
{
    const struct divergence *at = &finding->divergence.at;
    const struct step *step = &finding->divergence.step;
    FILE *out = outputs->summary;
    fputs("Ranks diverge: ", out);
    weir_say_ranks(out, &finding->ranks);
    fprintf(out, " first %s from %s at %s %" PRIu64 " of %s %" PRIu64 ". There ",
            finding->ranks.count == 1 ? "differs" : "differ", at->tied ? "the rest" : "the majority",
            at->key.placements ? "allocation" : "collective", at->index + 1,
            at->key.placements ? "communication pool" : "communicator", at->key.number);
    weir_say_text(out, finding->rank->label);
    say_step(out, at->key.placements, step);
    fputs("; ", out);
    weir_say_ranks(out, &finding->others);
    say_step(out, at->key.placements, &at->usual);
    fputc('.', out);
    if (!at->key.placements)
        fputs("Every rank of a communicator must make the same collectives in the same order.",
              outputs->advice);
    else if (step->size == at->usual.size)
        fputs("The sizes agree, so look for a free, a reservation or a trim that only some ranks made before "
              "it. Zero-copy needs equal offsets.",
              outputs->advice);
    else
        fputs("Zero-copy needs equal offsets: make the same calls on this pool on every rank, and take what "
              "differs from the compute pool.",
              outputs->advice);
    if (finding->ranks.count > 1)
        fputs(" If these ranks are separate groups, report on each alone.", outputs->advice);
}

uint64_t weir_growth_rate(const struct growth *growth)
{
    double units = growth->time ? (double)growth->time / 1e9 : (double)max_u64(growth->events, 1) / 1000;
    double rate = (double)growth->share.bytes / units;
    return rate < (double)TRACE_SIZE_LIMIT ? (uint64_t)rate : TRACE_SIZE_LIMIT;
}

/* Of all the rank's growth together. */
static void say_outlook(FILE *out, const struct summary *rank)
{
    double rate = 0, room = (double)excess(budget_of(rank, &rank->end), rank->peak_active);
    size_t count = 0;
    for (; count < rank->growth_count && rank->growths[count].kind != GROWTH_UNCLEAR; count++)
        rate += (double)weir_growth_rate(&rank->growths[count]);
    if (rank->oom.count)
        fputs(leaks_much(rank) ? " Memory then ran out." : "", out);
    else if (rank->growths[0].time && rank->card && room > 0 && room < rate * UINT32_MAX)
        fprintf(out, " %s memory runs out in %s.", count > 1 ? "With the other leaks," : "At that rate",
                TIME_TEXT((uint64_t)(room / rate * 1e9)));
}

static void word_growth(const struct outputs *outputs, const struct finding *finding)
{
    const struct growth *growth = finding->growth;
    const struct summary *rank = finding->rank;
    bool leak = finding->kind == FINDING_LEAK;
    uint64_t rate = weir_growth_rate(growth);
    FILE *out = outputs->summary;
    say_title(outputs, finding, leak ? "Leak" : "Steady growth");
    fputs(leak ? "blocks with " : "blocks keep giving way to larger ones, lately with ", out);
    weir_say_share(out, &growth->share);
    fprintf(out, "%s %s %s: %s", leak ? " pile up at" : ". The floor of live bytes rises by",
            BYTES_TEXT(rate), growth->time ? "a second" : "every 1,000 events",
            BYTES_TEXT(growth->share.bytes));
    if (leak)
        fprintf(out, " in %s blocks", COUNT_TEXT(growth->share.blocks));
    fprintf(out, " over %s%s.", growth->time ? TIME_TEXT(growth->time) : COUNT_TEXT(growth->events),
            growth->time ? "" : " events");
    if (growth == rank->growths)
        say_outlook(out, rank);
    fputs(leak ? "Find what keeps them, such as a list of losses or outputs, or a cache with no bound."
               : "That is normal while a sequence is being generated. Otherwise bound the cache or history.",
          outputs->advice);
    if (!growth->share.tag && !growth->share.stack)
        fputs(" A recording with tags or call sites would name the code.", outputs->advice);
}

static void word_peak(const struct outputs *outputs, const struct finding *finding)
{
    uint64_t peak = finding->rank->peak.all.live, typical = finding->peak.typical->peak.all.live;
    FILE *out = outputs->summary;
    say_title(outputs, finding, "Higher peak");
    fprintf(out, "%s live, which is %s more than on ", BYTES_TEXT(peak), BYTES_TEXT(peak - typical));
    weir_say_text(out, finding->peak.typical->label);
    fputs(finding->peak.count ? ", the median. The extra: " : ", the median, spread over many small parts",
          out);
    say_largest(out, finding->peak.excesses, finding->peak.count);
    fputc('.', out);
    fputs("The fullest rank sets the job's limit: spread that memory, or move it to the host.",
          outputs->advice);
}

static void word_held(const struct outputs *outputs, const struct finding *finding)
{
    const struct summary *rank = finding->rank;
    say_title(outputs, finding, "Held memory");
    fprintf(outputs->summary, "freed blocks raise the peak by %s. Up to %s was held by ",
            BYTES_TEXT(rank->peak_active - rank->peak.all.live), BYTES_TEXT(rank->holders[0].peak));
    weir_say_holder(outputs->summary, &rank->holders[0]);
    if (rank->holders[0].largest.stack) {
        fputs(", the largest with ", outputs->summary);
        weir_say_share(outputs->summary, &rank->holders[0].largest);
    }
    fputc('.', outputs->summary);
    fputs(rank->holders[0].is_work
              ? "Wait for that work before freeing its buffers, or keep less in flight."
              : "The host runs ahead of that stream. Join the streams before the free in "
                "place of record_stream, or prefetch less.",
          outputs->advice);
}

static void word_waits(const struct outputs *outputs, const struct finding *finding)
{
    const struct waits *waits = &finding->rank->waits;
    say_title(outputs, finding, "Host waits");
    weir_say_count(outputs->summary, waits->count, "allocation");
    fprintf(outputs->summary, " waited for %s of the %s; %s timed out, and %s met a full card.",
            TIME_TEXT(waits->time), TIME_TEXT(finding->rank->duration), COUNT_TEXT(waits->timeouts),
            COUNT_TEXT(waits->on_full_card));
    fputs(waits->timeouts
              ? "After a timeout the pool grows instead. Raise wait_timeout if the stream is only "
                "slow; lower it if the stream waits for this thread."
              : "There is no room for the memory in flight. Free some, or keep less in flight.",
          outputs->advice);
}

static void word_moves(const struct outputs *outputs, const struct finding *finding)
{
    const struct moves *moves = &finding->rank->moves;
    say_title(outputs, finding, "Page-move storm");
    fprintf(outputs->summary, "%s moves for the last %s allocations, and %s in all.",
            COUNT_TEXT(moves->late_count), COUNT_TEXT(moves->late_allocations), COUNT_TEXT(moves->count));
    fputs("Each costs host time. If the card has room, more slack ends them; if not, use fewer shapes. Try:",
          outputs->advice);
    say_replay(outputs, finding->rank, "WEIR_CONF=slack:10% ");
}

static void word_cached(const struct outputs *outputs, const struct finding *finding)
{
    const struct summary *rank = finding->rank;
    bool pytorch = rank->facts.kind == TRACE_SNAPSHOT;
    say_title(outputs, finding, "Reserved beyond live");
    fprintf(outputs->summary, "%s reserved up to %s, which is %s more than was %s.",
            pytorch ? "PyTorch" : "Weir", BYTES_TEXT(rank->peak_reserved),
            BYTES_TEXT(rank->peak_reserved - rank->peak.all.live),
            rank->mid_run ? "live at any time in this trace" : "ever live");
    if (pytorch) {
        fputs("See how much of that Weir would save:", outputs->advice);
        say_replay(outputs, rank, "");
    } else {
        advise_on_cache(outputs->advice, &rank->fullest, most_cached(&rank->fullest, POOL_KIND_COMPUTE));
    }
}

static bool close_pen(FILE *pen)
{
    return pen && fclose(pen) == 0;
}

weir_status weir_finding_word(const struct diagnosis *diagnosis, const struct finding *finding,
                              struct wording *wording)
{
    static void (*const words[])(const struct outputs *, const struct finding *) = {
        [FINDING_OUT_OF_MEMORY] = word_oom, [FINDING_OVERFLOW] = word_overflow,
        [FINDING_STALL] = word_stall,       [FINDING_DIVERGENCE] = word_divergence,
        [FINDING_LEAK] = word_growth,       [FINDING_GROWTH] = word_growth,
        [FINDING_PEAK_DIFFERS] = word_peak, [FINDING_HELD] = word_held,
        [FINDING_WAITS] = word_waits,       [FINDING_MOVES] = word_moves,
        [FINDING_CACHED] = word_cached};
    size_t lengths[3];
    *wording = (struct wording){0};
    struct outputs outputs = {open_memstream(&wording->summary, &lengths[0]),
                              open_memstream(&wording->advice, &lengths[1]),
                              open_memstream(&wording->command, &lengths[2]), diagnosis->ranks.count > 1};
    if (outputs.summary && outputs.advice && outputs.command)
        words[finding->kind](&outputs, finding);
    int closed = close_pen(outputs.summary) + close_pen(outputs.advice) + close_pen(outputs.command);
    return closed == 3 ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

void weir_wording_free(struct wording *wording)
{
    free(wording->summary);
    free(wording->advice);
    free(wording->command);
}
