/* A report or a comparison as one JSON object. What is unknown or absent is null. */
#include <inttypes.h>

#include <weir/work.h>

#include "tools/json.h"
#include "tools/report/diff.h"
#include "tools/report/phrases.h"

static void put_labels(struct json *json, const char *key, const rank_array *ranks)
{
    begin(json, key, '[');
    for (size_t i = 0; i < ranks->count; i++)
        put_text_if_any(json, NULL, ranks->items[i]->label);
    end(json, ']');
}

static void put_origin_members(struct json *json, const struct share *share)
{
    uint32_t depth = 0;
    put_text_if_any(json, "tag", share->tag);
    put_text_if_any(json, "site", text_of(share->stack));
    put_text_if_any(json, "user_site", share->own);
    begin(json, "stack", '[');
    for (const struct frame *frame = share->stack; frame && depth++ < share->depth; frame = frame->caller)
        put_text(json, NULL, frame->text);
    end(json, ']');
}

static void put_group_members(struct json *json, const struct share *share)
{
    put_origin_members(json, share);
    put_if(json, "stacks", share->stacks, share->stack);
    put_if(json, "size", share->size, share->size);
}

static void put_share_members(struct json *json, const struct share *share)
{
    put_group_members(json, share);
    put_number(json, "bytes", share->bytes);
    put_number(json, "blocks", share->blocks);
}

static void put_shares(struct json *json, const char *key, const struct share *shares, size_t count)
{
    begin(json, key, '[');
    for (size_t i = 0; i < count; i++) {
        begin(json, NULL, '{');
        put_share_members(json, &shares[i]);
        end(json, '}');
    }
    end(json, ']');
}

static void put_usage_members(struct json *json, const struct summary *rank, const struct usage *usage)
{
    put_number(json, "live_bytes", usage->live);
    put_number(json, "held_bytes", usage->held);
    put_if(json, "cached_bytes", weir_cached_bytes(usage), rank->facts.kind != TRACE_TEXT);
    put_if(json, "reserved_bytes", usage->reserved, rank->facts.kind != TRACE_TEXT);
    put_number(json, "asleep_bytes", usage->asleep);
    put_number(json, "overflow_bytes", usage->overflow);
}

static void put_state_members(struct json *json, const struct summary *rank, const struct memory_state *state,
                              const struct breakdown *breakdown)
{
    put_if(json, "time_ns", state->time, rank->duration);
    put_number(json, "event", state->event);
    put_usage_members(json, rank, &state->all);
    put_if(json, "outside_bytes", state->outside, state->outside_known);
    put_if(json, "limit_bytes", state->limit, state->limit);
    begin(json, "pools", '{');
    for (enum pool_kind kind = 0; kind < POOL_KINDS; kind++) {
        begin(json, weir_pool_kind_name(kind), '{');
        put_usage_members(json, rank, &state->pools[kind]);
        end(json, '}');
    }
    end(json, '}');
    put_shares(json, "live", breakdown->shares, breakdown->count);
    put_number(json, "unlisted_bytes", breakdown->rest.bytes);
}

static void put_holders(struct json *json, const struct summary *rank)
{
    begin(json, "holders", '[');
    for (const struct holder *holder = rank->holders; holder && holder < rank->holders + rank->holder_count;
         holder++) {
        begin(json, NULL, '{');
        put_text_if_any(json, "by", holder->is_work ? "work" : "stream");
        put_text_if_any(json, "name", holder->name);
        put_if(json, "stream", holder->stream, holder->stream);
        put_number(json, "peak_bytes", holder->peak);
        put_number(json, "blocks", holder->blocks);
        put_if(json, "total_ns", holder->total_time, rank->duration);
        put_if(json, "longest_ns", holder->longest_time, rank->duration);
        put_origin_members(json, &holder->largest);
        end(json, '}');
    }
    end(json, ']');
}

static void put_costs(struct json *json, const struct summary *rank)
{
    begin(json, "waits", '{');
    put_number(json, "count", rank->waits.count);
    put_number(json, "total_ns", rank->waits.time);
    put_number(json, "longest_ns", rank->waits.longest);
    put_number(json, "timeouts", rank->waits.timeouts);
    put_number(json, "on_full_card", rank->waits.on_full_card);
    end(json, '}');
    begin(json, "page_moves", '{');
    put_number(json, "count", rank->moves.count);
    put_number(json, "bytes", rank->moves.bytes);
    put_number(json, "in_second_half", rank->moves.late_count);
    end(json, '}');
}

static void put_regions(struct json *json, const struct summary *rank)
{
    begin(json, "regions", '[');
    for (size_t i = first_region(rank); i < rank->regions.count; i++) {
        const struct region *region = &rank->regions.items[i];
        begin(json, NULL, '{');
        put_text(json, "name", region->name);
        put_bool(json, "keep", region->keep);
        put_number(json, "peak_bytes", region->peak_live);
        put_number(json, "sleeps", region->sleeps);
        put_number(json, "asleep_ns", region->time_asleep);
        put_number(json, "peak_kept_bytes", region->most_kept);
        put_bool(json, "asleep", region->asleep);
        end(json, '}');
    }
    end(json, ']');
}

static void put_overflow(struct json *json, const struct overflow *overflow)
{
    begin(json, "overflow", '{');
    put_number(json, "count", overflow->count);
    put_number(json, "total_bytes", overflow->bytes);
    put_number(json, "peak_bytes", overflow->peak);
    put_shares(json, "groups", overflow->breakdown.shares, overflow->breakdown.count);
    end(json, '}');
}

static void put_oom(struct json *json, const struct summary *rank)
{
    const struct oom *oom = &rank->oom;
    if (!oom->count) {
        put_text_if_any(json, "out_of_memory", NULL);
        return;
    }
    begin(json, "out_of_memory", '{');
    put_number(json, "count", oom->count);
    put_number(json, "requested_bytes", oom->request.bytes);
    put_text_if_any(json, "pool", weir_pool_kind_name(oom->pool));
    put_origin_members(json, &oom->request);
    put_state_members(json, rank, &oom->state, &oom->breakdown);
    end(json, '}');
}

static void put_rank(struct json *json, const struct summary *rank)
{
    static const char *const kinds[] = {"text", "recording", "snapshot"};
    const struct process *process = &rank->facts.process;
    begin(json, NULL, '{');
    put_text_if_any(json, "label", rank->label);
    put_text_if_any(json, "file", rank->path);
    put_text_if_any(json, "format", kinds[rank->facts.kind]);
    put_if(json, "rank", (uint64_t)process->rank, process->rank >= 0);
    put_number(json, "device", rank->device);
    put_if(json, "pid", (uint64_t)process->pid, process->pid >= 0);
    put_text_if_any(json, "host", process->host);
    put_text_if_any(json, "command", process->command);
    put_number(json, "events", rank->events);
    put_number(json, "allocations", rank->allocations);
    put_number(json, "skipped_frees", rank->facts.skipped_frees);
    put_if(json, "duration_ns", rank->duration, rank->duration);
    put_if(json, "card_bytes", rank->card, rank->card);
    put_number(json, "peak_live_bytes", rank->peak_requested);
    put_number(json, "peak_held_bytes", rank->peak_held);
    put_if(json, "peak_reserved_bytes", rank->peak_reserved, rank->facts.kind != TRACE_TEXT);
    begin(json, "peak", '{');
    put_state_members(json, rank, &rank->peak, &rank->breakdown);
    end(json, '}');
    put_holders(json, rank);
    put_costs(json, rank);
    put_regions(json, rank);
    put_overflow(json, &rank->overflow);
    weir_collectives_put(rank->operations, json);
    put_oom(json, rank);
    end(json, '}');
}

static void put_stall_members(struct json *json, const struct finding *finding)
{
    static const char *const states[] = {NULL, "stream_stalled", "not_enqueued", "not_ended", "failed"};
    static const char *const failures[] = {NULL, "timeout", "nccl", "remote", "aborted"};
    const struct stall *stall = finding->stall;
    put_text_if_any(json, "state", states[stall->kind]);
    put_text_if_any(json, "failure",
                    stall->failure <= WEIR_FAILURE_ABORTED ? failures[stall->failure] : "other");
    put_text_if_any(json, "name", stall->name);
    put_if(json, "sequence", stall->sequence, stall->kind != STALL_STREAM);
    put_if(json, "bytes", stall->bytes, stall->kind != STALL_STREAM);
    put_if(json, "stream", stall->stream, stall->stream);
    put_number(json, "age_ns", stall->age);
    put_number(json, "held_bytes", stall->held);
    put_labels(json, "never_began", &finding->others);
}

static void put_step(struct json *json, const char *key, bool placement, const struct step *step)
{
    begin(json, key, '{');
    put_number(json, "bytes", step->size);
    if (!placement) {
        put_text_if_any(json, "name", step->tag);
    } else {
        struct share share = share_at(step->tag, step->stack);
        put_origin_members(json, &share);
        put_number(json, "segment", step->segment);
        put_number(json, "offset", step->offset);
    }
    end(json, '}');
}

static void put_divergence_members(struct json *json, const struct finding *finding)
{
    const struct divergence *at = &finding->divergence.at;
    put_text_if_any(json, "in", at->key.placements ? "placement" : "collectives");
    put_number(json, at->key.placements ? "pool" : "communicator", at->key.number);
    put_number(json, "step", at->index + 1);
    put_step(json, "made", at->key.placements, &finding->divergence.step);
    put_step(json, "others_made", at->key.placements, &at->usual);
    put_labels(json, "others", &finding->others);
    fputs(at->tied ? "false" : "true", member(json, "majority"));
}

static void put_details(struct json *json, const struct finding *finding)
{
    if (finding->kind == FINDING_STALL) {
        put_stall_members(json, finding);
    } else if (finding->kind == FINDING_DIVERGENCE) {
        put_divergence_members(json, finding);
    } else if (finding->kind == FINDING_LEAK || finding->kind == FINDING_GROWTH) {
        const struct growth *growth = finding->growth;
        put_share_members(json, &growth->share);
        put_if(json, "bytes_per_second", weir_growth_rate(growth), growth->time);
        put_if(json, "bytes_per_1000_events", weir_growth_rate(growth), !growth->time);
    } else if (finding->kind == FINDING_PEAK_DIFFERS) {
        put_text_if_any(json, "median", finding->peak.typical->label);
        put_number(json, "extra_bytes", finding->rank->peak.all.live - finding->peak.typical->peak.all.live);
        put_shares(json, "extra", finding->peak.excesses, finding->peak.count);
    }
}

static weir_status put_finding(struct json *json, const struct diagnosis *diagnosis,
                               const struct finding *finding)
{
    static const char *const kinds[] = {"leak",       "out_of_memory", "overflow",    "stall",
                                        "divergence", "growth",        "higher_peak", "held",
                                        "waits",      "page_moves",    "reserved"};
    struct wording wording;
    weir_status status = weir_finding_word(diagnosis, finding, &wording);
    if (status == WEIR_OK) {
        begin(json, NULL, '{');
        put_text_if_any(json, "kind", kinds[finding->kind]);
        put_text_if_any(json, "label", finding->rank->label);
        put_labels(json, "labels", &finding->ranks);
        put_text_if_any(json, "summary", wording.summary);
        put_text_if_any(json, "advice", wording.advice);
        put_text_if_any(json, "command", wording.command);
        put_details(json, finding);
        end(json, '}');
    }
    weir_wording_free(&wording);
    return status;
}

static void put_note(void *json, const char *kind, const rank_array *ranks, const char *text)
{
    begin(json, NULL, '{');
    put_text_if_any(json, "kind", kind);
    put_labels(json, "labels", ranks);
    put_text_if_any(json, "summary", text);
    end(json, '}');
}

weir_status weir_diagnosis_print_json(const struct diagnosis *diagnosis, FILE *out)
{
    struct json json = {out, false};
    begin(&json, NULL, '{');
    begin(&json, "findings", '[');
    for (size_t i = 0; i < diagnosis->findings.count; i++)
        WEIR_TRY(put_finding(&json, diagnosis, &diagnosis->findings.items[i]));
    end(&json, ']');
    begin(&json, "ranks", '[');
    for (size_t i = 0; i < diagnosis->ranks.count; i++)
        put_rank(&json, diagnosis->ranks.items[i]);
    end(&json, ']');
    begin(&json, "notes", '[');
    WEIR_TRY(weir_notes_visit(diagnosis, put_note, &json));
    end(&json, ']');
    end(&json, '}');
    fputc('\n', out);
    return WEIR_OK;
}

static void put_change_members(struct json *json, uint64_t before, uint64_t after)
{
    put_number(json, "before_bytes", before);
    put_number(json, "after_bytes", after);
    fprintf(member(json, "change_bytes"), "%" PRId64, (int64_t)after - (int64_t)before);
}

static void put_side(struct json *json, const char *key, const struct diff *diff, size_t side)
{
    const struct summary *rank = diff->highest[side];
    begin(json, key, '{');
    put_text(json, "label", rank->label);
    put_text(json, "file", rank->path);
    put_number(json, "ranks", diff->runs[side].ranks.count);
    put_if(json, "time_ns", rank->peak.time, rank->duration);
    put_number(json, "event", rank->peak.event);
    end(json, '}');
}

weir_status weir_diff_print_json(const struct diff *diff, FILE *out)
{
    const rank_array *before = &diff->runs[BEFORE].ranks, *after = &diff->runs[AFTER].ranks;
    struct json json = {out, false};
    begin(&json, NULL, '{');
    put_change_members(&json, diff->highest[BEFORE]->peak.all.live, diff->highest[AFTER]->peak.all.live);
    put_side(&json, "before", diff, BEFORE);
    put_side(&json, "after", diff, AFTER);
    begin(&json, "groups", '[');
    for (size_t i = 0; i < diff->rows.count; i++) {
        const struct share *row = diff->rows.items + i;
        begin(&json, NULL, '{');
        put_group_members(&json, row);
        put_change_members(&json, row->bytes_before, row->bytes);
        put_number(&json, "before_blocks", row->blocks_before);
        put_number(&json, "after_blocks", row->blocks);
        end(&json, '}');
    }
    end(&json, ']');
    begin(&json, "ranks", '[');
    for (size_t i = 0; diff->same_ranks && i < after->count; i++) {
        begin(&json, NULL, '{');
        put_text(&json, "label", after->items[i]->label);
        put_change_members(&json, before->items[i]->peak.all.live, after->items[i]->peak.all.live);
        end(&json, '}');
    }
    end(&json, ']');
    begin(&json, "notes", '[');
    WEIR_TRY(weir_diff_notes_visit(diff, put_note, &json));
    end(&json, ']');
    end(&json, '}');
    fputc('\n', out);
    return WEIR_OK;
}
