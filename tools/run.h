/* weir run: replaces this process with a command whose Python interpreters put PyTorch on Weir.
 *
 * It only checks and edits the environment. PYTHONPATH gains the Python package and a sitecustomize, which
 * every descendant inherits. Both are found relative to this program, in ../lib/weir/python. */
#ifndef WEIR_TOOLS_RUN_H
#define WEIR_TOOLS_RUN_H

/* argv[0] is "run". Returns only for --help or on failure, with the exit status. */
int weir_run_main(int argc, char **argv);

#endif
