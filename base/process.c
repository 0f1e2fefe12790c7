#include "base/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

/* The innermost launcher comes first: Slurm may start torchrun. */
static const char *const rank_variables[][2] = {{"RANK", "WORLD_SIZE"},
                                                {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                                {"PMI_RANK", "PMI_SIZE"},
                                                {"SLURM_PROCID", "SLURM_NTASKS"}};

static int64_t count_in(const char *variable)
{
    uint64_t count;
    return weir_parse_count(weir_text(getenv(variable)), &count) && count <= INT32_MAX ? (int64_t)count : -1;
}

static void read_command(char *text, size_t capacity)
{
    FILE *file = fopen("/proc/self/cmdline", "re");
    if (!file)
        return;
    size_t length = fread(text, 1, capacity - 1, file);
    fclose(file);
    for (size_t i = 0; i + 1 < length; i++)
        if (!text[i])
            text[i] = ' ';
}

void weir_process_describe(struct process *process)
{
    *process = (struct process){.pid = getpid(), .rank = -1, .world_size = -1};
    for (size_t i = 0; i < sizeof rank_variables / sizeof *rank_variables && process->rank < 0; i++) {
        process->rank = count_in(rank_variables[i][0]);
        process->world_size = process->rank < 0 ? -1 : count_in(rank_variables[i][1]);
    }
    (void)gethostname(process->host, sizeof process->host - 1);
    read_command(process->command, sizeof process->command);
}
