/* The report for people: a table of processes for each log, then the totals and the reasons. */
#include <inttypes.h>
#include <string.h>

#include "device/nccl_versions.h"
#include "tools/doctor/report.h"
#include "tools/escape.h"

enum {
    COLUMN = 19
};

static void print_process(const struct nccl_log *log, const struct log_process *process, FILE *out)
{
    fputs("  ", out);
    for (enum path path = 0; path < PATH_COUNT; path++)
        fprintf(out, "%-*s", COLUMN, weir_use_label(weir_log_verdict(log, process, path).use).text);
    weir_write_for_terminal(out, process->host);
    fprintf(out, ":%" PRIu64, process->pid);
    for (size_t i = 0; i < process->rank_count; i++)
        fprintf(out, "%s%" PRIu64, i ? "," : ", rank ", process->ranks[i]);
    if (process->rank_count)
        fprintf(out, " of %" PRIu64, process->world);
    fputc('\n', out);
    if (!process->warnings)
        return;
    fprintf(out, "    warning 1 of %" PRIu64 ": ", process->warnings);
    weir_write_for_terminal(out, process->first_warning);
    fputc('\n', out);
}

static void print_log(const struct nccl_log *log, FILE *out)
{
    fputs("\nLog ", out);
    weir_write_for_terminal(out, strcmp(log->path, "-") == 0 ? "on standard input" : log->path);
    if (log->version)
        fprintf(out, ", of NCCL %d.%d.%d", NCCL_PARTS(log->version));
    fputc('\n', out);
    if (*weir_log_kind(log).text)
        fprintf(out, "  %s\n", weir_log_kind(log).text);
    if (!log->process_count)
        return;
    fputs("  ", out);
    for (enum path path = 0; path < PATH_COUNT; path++)
        fprintf(out, "%-*s", COLUMN, path_label(path).text);
    fputs("Process\n", out);
    for (size_t i = 0; i < log->process_count; i++)
        print_process(log, log->processes[i], out);
}

static void print_totals(const struct report *report, enum path path, size_t processes, FILE *out)
{
    struct log_totals totals = weir_report_totals(report, path);
    fprintf(out, "  %s\n", path_label(path).text);
    for (enum use use = 0; use < USE_COUNT; use++)
        for (enum reason reason = 0; reason < REASON_COUNT; reason++)
            if (totals.by_reason[use][reason])
                fprintf(out, "    %s in %zu of %zu%s%s\n", weir_use_label(use).text,
                        totals.by_reason[use][reason], processes, reason ? ": " : "",
                        weir_reason_label(reason).text);
}

void weir_report_print_logs(const struct report *report, FILE *out)
{
    size_t processes = 0;
    for (size_t i = 0; i < report->log_count; i++) {
        print_log(&report->logs[i], out);
        processes += report->logs[i].process_count;
    }
    if (!processes)
        return;
    fputs("\nRegistered buffers, by process\n", out);
    for (enum path path = 0; path < PATH_COUNT; path++)
        print_totals(report, path, processes, out);
}
