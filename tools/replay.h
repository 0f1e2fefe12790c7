/* weir replay: its arguments and its report. */
#ifndef WEIR_TOOLS_REPLAY_H
#define WEIR_TOOLS_REPLAY_H

/* argv[0] is "replay". Gives the exit status. */
int weir_replay_main(int argc, char **argv);

#endif
