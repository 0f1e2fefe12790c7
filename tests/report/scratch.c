#include "tests/report/scratch.h"

#include <stdlib.h>
#include <unistd.h>

void scratch_make(void)
{
    char folder[] = "/tmp/weir-report-test-XXXXXX";
    cr_assert(mkdtemp(folder) && chdir(folder) == 0 && setenv("SCRATCH", folder, 1) == 0);
}

void scratch_remove(void)
{
    shell("rm -r \"$SCRATCH\"");
}

const struct outcome *report(const char *arguments)
{
    const struct outcome *outcome = shell("cd \"$SCRATCH\" && weir report %s | tr -s ' \\n' ' '", arguments);
    expect_status(outcome, 0);
    return outcome;
}

void expect_not_in(const char *output, const char *words)
{
    cr_assert(!strstr(output, words), "'%s' in: %s", words, output);
}

struct writer begin_recording(const char *name, int rank)
{
    char path[128];
    snprintf(path, sizeof path, "%s.weir", name);
    struct writer writer = writer_open(path);
    WRITE_EVENT(&writer, EVENT_FACT, .id = FACT_RANK, .value = (uint64_t)rank);
    WRITE_EVENT(&writer, EVENT_FACT, .id = FACT_PID, .value = 1000 + (uint64_t)rank);
    WRITE_EVENT(&writer, EVENT_DEVICE, .size = 16 * GIB, .value = 2 * MIB);
    WRITE_EVENT(&writer, EVENT_STREAM, .stream = 1, .id = 0xa0);
    WRITE_EVENT(&writer, EVENT_STREAM, .stream = 2, .id = 0xb0);
    WRITE_EVENT(&writer, EVENT_POOL, .pool = 1, .value = POOL_KIND_REGISTERED);
    return writer;
}

uint32_t define_name(struct writer *writer, uint32_t number, const char *text)
{
    WRITE_EVENT(writer, EVENT_NAME, .id = number, .text = text);
    return number;
}
