/* weir bench collectives */
#ifndef WEIR_TOOLS_BENCH_COMMAND_H
#define WEIR_TOOLS_BENCH_COMMAND_H

/* argv[0] is the subcommand's name. It gives the exit status, also in the ranks that it forks, or exits. */
int weir_bench_main(int argc, char **argv);

#endif
