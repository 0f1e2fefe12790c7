/* A survey as one JSON object on one line. What is unknown or absent is null. Each object's first member is
 * written with its brace, and the helpers write those that follow. */
#include <inttypes.h>
#include <time.h>

#include "tools/escape.h"
#include "tools/stats/print.h"

static void put_null(FILE *out, const char *key)
{
    fprintf(out, ", \"%s\": null", key);
}

static void put_number(FILE *out, const char *key, uint64_t number)
{
    if (number == LIVE_UNKNOWN)
        put_null(out, key);
    else
        fprintf(out, ", \"%s\": %" PRIu64, key, number);
}

static void put_bool(FILE *out, const char *key, bool value)
{
    fprintf(out, ", \"%s\": %s", key, value ? "true" : "false");
}

static void put_text(FILE *out, const char *key, const char *text)
{
    fprintf(out, ", \"%s\": ", key);
    weir_write_json_string(out, text);
}

static void put_age(FILE *out, const char *key, const struct survey *survey, uint64_t time)
{
    if (time)
        fprintf(out, ", \"%s\": %.3f", key, seconds_since(survey, time));
    else
        put_null(out, key);
}

static void put_pool(FILE *out, const struct live_device *device, weir_pool id)
{
    const struct live_pool *pool = &device->pools[id];
    fprintf(out, "%s\"%s\": {", id ? ", " : "", weir_live_pool_name(id));
    for (size_t i = 0; i < LIVE_FIGURE_COUNT; i++)
        fprintf(out, "%s\"%s\": %" PRIu64, i ? ", " : "", weir_live_figures[i].name, live_figure(pool, i));
    for (weir_counter counter = 0; counter < WEIR_COUNTER_COUNT; counter++)
        put_number(
            out, weir_counter_name(counter),
            device->pools[weir_counter_is_device_wide(counter) ? WEIR_POOL_ALL : id].counters[counter]);
    fputc('}', out);
}

static void open_communicator(FILE *out, const struct live_comm *comm)
{
    if (comm->name[0]) {
        fputs("{\"name\": ", out);
        weir_write_json_string(out, comm->name);
        put_null(out, "handle");
    } else {
        fprintf(out, "{\"name\": null, \"handle\": \"%#" PRIx64 "\"", comm->handle);
    }
}

static void put_communicators(FILE *out, const struct live_device *device)
{
    fputs(", \"communicators\": [", out);
    for (size_t i = 0; i < device->comm_count; i++) {
        const struct live_comm *comm = &device->comms[i];
        fputs(i ? ", " : "", out);
        open_communicator(out, comm);
        put_number(out, "registered_bytes", comm->registered_bytes);
        put_number(out, "window_bytes", comm->window_bytes);
        put_number(out, "segments", comm->segments);
        fputc('}', out);
    }
    fputc(']', out);
    put_number(out, "unlisted_communicators", device->unlisted_comms);
    put_number(out, "unattached_comm_bytes", device->unattached_bytes);
}

static void put_work(FILE *out, const struct survey *survey, const struct live_device *device)
{
    const struct live_work *work = &device->oldest;
    if (!work->sequence) {
        put_null(out, "oldest_work");
        return;
    }
    fprintf(out, ", \"oldest_work\": {\"sequence\": %" PRIu64, work->sequence);
    put_text(out, "name", work->name);
    put_number(out, "bytes", work->bytes);
    put_text(out, "state", work->state);
    fprintf(out, ", \"age_seconds\": %.3f", seconds_since(survey, work->began_at));
    put_bool(out, "confirmed", weir_survey_confirms_work(survey, device));
    fputc('}', out);
}

static void put_device(FILE *out, const struct survey *survey, const struct live_device *device)
{
    fprintf(out, "{\"device\": %" PRIu64, device->ordinal);
    put_text(out, "card", device->card);
    put_number(out, "card_bytes", device->card_bytes);
    put_number(out, "free_bytes", device->outside_at ? weir_live_free_bytes(device) : LIVE_UNKNOWN);
    put_number(out, "outside_bytes", device->outside_at ? device->outside_bytes : LIVE_UNKNOWN);
    put_age(out, "outside_age_seconds", survey, device->outside_at);
    put_age(out, "figures_age_seconds", survey, device->sampled_at);
    put_age(out, "driver_silent_seconds", survey, device->probing_since);
    put_bool(out, "busy", device->busy);
    put_bool(out, "lost", device->lost);
    put_bool(out, "pending_exact", !device->rough);
    fputs(", \"pools\": {", out);
    for (weir_pool id = 0; id <= WEIR_POOL_ALL; id++)
        put_pool(out, device, id);
    fputc('}', out);
    put_communicators(out, device);
    put_work(out, survey, device);
    fputc('}', out);
}

static void put_pinned(FILE *out, const struct survey *survey, const struct live_pinned *pinned)
{
    if (!pinned->sampled_at) {
        put_null(out, "pinned");
        return;
    }
    fprintf(out, ", \"pinned\": {\"busy\": %s", pinned->busy ? "true" : "false");
    put_age(out, "figures_age_seconds", survey, pinned->sampled_at);
#define PUT_FIGURE(name, help) put_number(out, #name, pinned->name);
#define PUT_COUNTER(id, name, help) PUT_FIGURE(name, help)
    LIVE_PINNED_FIGURES(PUT_FIGURE)
    LIVE_PINNED_COUNTERS(PUT_COUNTER)
    fputc('}', out);
}

static void put_job(FILE *out, const struct survey *survey, const struct job *job)
{
    const struct live_view *view = &job->view;
    fprintf(out, "{\"pid\": %" PRIu64, job->pid);
    put_number(out, "allocator", view->allocator);
    put_number(out, "rank", view->rank);
    put_number(out, "world_size", view->world_size);
    put_text(out, "host", view->host);
    put_text(out, "command", view->command);
    put_text(out, "weir_version", view->version);
    put_bool(out, "simulated", view->simulated);
    put_bool(out, "other_pid_namespace", job->foreign);
    put_text(out, "state", job_state_name(job->state));
    put_age(out, "page_age_seconds", survey, view->published_at);
    fputs(", \"devices\": [", out);
    for (size_t i = 0; i < view->device_count; i++) {
        fputs(i ? ", " : "", out);
        put_device(out, survey, &view->devices[i]);
    }
    fputc(']', out);
    put_pinned(out, survey, &view->pinned);
    fputc('}', out);
}

void weir_survey_print_json(const struct survey *survey, FILE *out)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    fprintf(out, "{\"time\": %lld.%03ld, \"processes\": [", (long long)now.tv_sec, now.tv_nsec / 1000000);
    for (size_t i = 0; i < survey->job_count; i++) {
        fputs(i ? ", " : "", out);
        put_job(out, survey, &survey->jobs[i]);
    }
    fputs("]}\n", out);
}
