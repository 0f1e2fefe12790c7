/* Any bytes are a log, and no control character of theirs reaches the terminal. */
#include <stdlib.h>

#include "tests/fuzz/harness.h"
#include "tools/doctor/report.h"

static void check_printing(const struct report *report)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    PROMISE(out);
    weir_report_print_logs(report, out);
    fclose(out);
    for (size_t i = 0; i < length; i++)
        PROMISE(text[i] == '\n' || (unsigned char)text[i] >= ' ');
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    struct report *report = calloc(1, sizeof *report + sizeof *report->logs);
    PROMISE(report);
    report->log_count = 1;
    PROMISE(weir_nccl_log_read(file_of(bytes, count), report->logs) == WEIR_OK);
    check_printing(report);
    weir_nccl_log_destroy(report->logs);
    free(report);
    return 0;
}
