/* weir stats: the memory of running processes. */
#ifndef WEIR_TOOLS_STATS_COMMAND_H
#define WEIR_TOOLS_STATS_COMMAND_H

int weir_stats_main(int argc, char **argv);

#endif
