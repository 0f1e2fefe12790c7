/* The stress program's options, and its machine. */
#include "stress.h"

#include "actor.h"
#include "arguments.h"

#include <getopt.h>
#include <stdio.h>
#include <unistd.h>

#define EXIT_SKIPPED 77

static const char usage[] =
    "Usage: weir-stress [OPTION...]\n"
    "Kernels write and check patterns across streams and threads, on a full card, while pages move.\n"
    "  --seconds N   how long to run (15)\n"
    "  --size MIB    use only this much of the card, through the limit option\n"
    "  --threads N   (4)\n"
    "  --seed N      (1)\n"
    "  --unguarded   leave out weir_record_stream, and succeed only if a kernel then reads a wrong word\n"
    "  --sim         run on the simulator\n";

machine *acquire_machine(const weir_sim_config *config)
{
    return stress_options.simulated ? open_simulator(config) : open_gpu();
}

void release_machine(machine *used)
{
    used->close(used);
}

static void take_option(int letter)
{
    if (letter == 'd')
        stress_options.seconds = (unsigned)number_argument("--seconds", optarg, 86400);
    else if (letter == 'z')
        stress_options.size = number_argument("--size", optarg, UINT32_MAX) * MIB;
    else if (letter == 't')
        stress_options.threads = (int)number_argument("--threads", optarg, MAX_ACTORS);
    else if (letter == 's')
        stress_options.seed = number_argument("--seed", optarg, UINT32_MAX);
    else if (letter == 'u')
        stress_options.unguarded = true;
    else if (letter == 'm')
        stress_options.simulated = true;
    else
        exit_with_usage(usage, letter == 'h');
}

static void read_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"seconds", required_argument, NULL, 'd'}, {"size", required_argument, NULL, 'z'},
        {"threads", required_argument, NULL, 't'}, {"seed", required_argument, NULL, 's'},
        {"unguarded", no_argument, NULL, 'u'},     {"sim", no_argument, NULL, 'm'},
        {"help", no_argument, NULL, 'h'},          {0}};
    stress_options = (struct stress_options){.seed = 1, .seconds = 15, .threads = 4};
    for (int letter; (letter = getopt_long(argc, argv, "", options, NULL)) != -1;)
        take_option(letter);
    if (optind < argc)
        exit_with_usage(usage, false);
}

int main(int argc, char **argv)
{
    char text[FAILURE_SIZE];
    read_options(argc, argv);
    if (!stress_options.simulated && machine_count_gpus(text) == 0) {
        printf("Skipped: there is no GPU (%s).\n", text);
        return EXIT_SKIPPED;
    }
    alarm(stress_options.seconds + 2 * STRESS_GRACE_S); /* a hang is a failure too */
    bool passed = run_with_fixture(stress, stress_options.seed, false, text);
    if (!passed)
        printf("FAILED: %s\n", text);
    else if (stress_options.unguarded)
        puts("Passed: with no guard, a kernel read a wrong word.");
    else
        puts("Passed: every word was right, and nothing leaked.");
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
