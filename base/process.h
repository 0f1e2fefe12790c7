/* Which process this is, for recordings and the live view. */
#ifndef WEIR_BASE_PROCESS_H
#define WEIR_BASE_PROCESS_H

#include <weir/types.h>

struct process {
    int64_t pid;
    int64_t rank, world_size; /* from the launcher's variables, or -1 */
    char host[72];
    char command[256]; /* its words with blanks between them, cut to fit */
};

void weir_process_describe(struct process *process);

#endif
