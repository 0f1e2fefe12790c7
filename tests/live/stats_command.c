/* The stats part of the weir command, to be linked with the driven clock. */
#include "tools/stats/command.h"

int main(int argc, char **argv)
{
    return weir_stats_main(argc - 1, argv + 1);
}
