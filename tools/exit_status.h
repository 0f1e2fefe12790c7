/* The exit statuses of the weir command, besides 0. */
#ifndef WEIR_TOOLS_EXIT_STATUS_H
#define WEIR_TOOLS_EXIT_STATUS_H

enum {
    EXIT_OUT_OF_MEMORY = 1,
    EXIT_BAD_INPUT = 2, /* or usage */
    EXIT_FAULT = 3      /* in Weir or the machine, not in what the user gave */
};

#endif
