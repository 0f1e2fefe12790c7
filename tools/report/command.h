/* weir report: where the memory went, and what would fix it. */
#ifndef WEIR_TOOLS_REPORT_COMMAND_H
#define WEIR_TOOLS_REPORT_COMMAND_H

/* argv[0] is the command's name. Gives the exit status. */
int weir_report_main(int argc, char **argv);

#endif
