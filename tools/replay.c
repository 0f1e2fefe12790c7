#include "tools/replay.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "tools/exit_status.h"
#include "tools/replay/replayer.h"

#define DEFAULT_CAPACITY (1024 * GIB)
#define LARGEST_CAPACITY (1024 * DEFAULT_CAPACITY)

#define BAD_USAGE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

static const char usage[] = "Usage: weir replay FILE [--capacity BYTES] [--json]\n";

static const char help[] =
    "\nReplays an allocation trace on one stream of a simulated GPU, and reports how tightly Weir packed "
    "it.\n"
    "It needs no GPU. WEIR_CONF sets the allocator's options.\n\n"
    "  FILE              The trace, or - for standard input. \"a ID BYTES\" allocates and \"f ID\" frees, "
    "one\n"
    "                    to a line; # starts a comment. A free of an id that is not live is skipped.\n"
    "  --capacity BYTES  The simulated GPU's memory, such as 80GiB (default: 1TiB)\n"
    "  --json            Print the figures as one JSON object\n\n"
    "Exit status: 0; 1 for out of memory; 2 for bad input or usage; 3 for any other failure.\n";

struct arguments {
    const char *path;
    uint64_t capacity;
    bool json, help;
};

static weir_status set_capacity(struct arguments *arguments, const char *value)
{
    if (weir_parse_size(weir_text(value), &arguments->capacity) && arguments->capacity &&
        arguments->capacity <= LARGEST_CAPACITY)
        return WEIR_OK;
    return BAD_USAGE("--capacity cannot be %s; it takes a size from 1B to 1024TiB: %s",
                     QUOTED(weir_text(value)), WEIR_SIZE_FORMS);
}

static weir_status set_path(struct arguments *arguments, const char *path)
{
    if (arguments->path)
        return BAD_USAGE("one trace at a time: %s follows %s", QUOTED(weir_text(path)),
                         QUOTED(weir_text(arguments->path)));
    arguments->path = path;
    return WEIR_OK;
}

/* option is getopt_long's result for word. */
static weir_status take_argument(struct arguments *arguments, int option, const char *word)
{
    switch (option) {
    case 1:
        return set_path(arguments, word);
    case 'c':
        return set_capacity(arguments, optarg);
    case 'j':
        arguments->json = true;
        return WEIR_OK;
    case 'h':
        arguments->help = true;
        return WEIR_OK;
    case ':':
        return BAD_USAGE("--capacity needs a size");
    default:
        return BAD_USAGE("unknown option %s", QUOTED(weir_text(word)));
    }
}

static weir_status parse_arguments(int argc, char **argv, struct arguments *arguments)
{
    static const struct option options[] = {{"capacity", required_argument, NULL, 'c'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {NULL, 0, NULL, 0}};
    *arguments = (struct arguments){.capacity = DEFAULT_CAPACITY};
    for (int at = optind, option; (option = getopt_long(argc, argv, "-:h", options, NULL)) != -1; at = optind)
        WEIR_TRY(take_argument(arguments, option, argv[at]));
    for (int at = optind; at < argc; at++)
        WEIR_TRY(set_path(arguments, argv[at]));
    return arguments->path || arguments->help ? WEIR_OK : BAD_USAGE("no trace was given");
}

static void print_json(const struct replay_figures *figures, uint64_t capacity, bool out_of_memory)
{
    printf("{\"simulated\": true, \"capacity_bytes\": %" PRIu64 ", \"out_of_memory\": %s", capacity,
           out_of_memory ? "true" : "false");
#define PRINT_MEMBER(name) printf(", \"" #name "\": %" PRIu64, figures->name)
    PRINT_MEMBER(allocations);
    PRINT_MEMBER(frees);
    PRINT_MEMBER(skipped_frees);
    PRINT_MEMBER(peak_live_bytes);
    PRINT_MEMBER(peak_reserved_bytes);
    PRINT_MEMBER(map_calls);
    PRINT_MEMBER(page_moves);
    puts("}");
}

static void print_table(const struct replay_figures *figures, uint64_t capacity, bool out_of_memory)
{
    printf("Replayed on a simulated GPU of %s%s\n", BYTES_TEXT(capacity),
           out_of_memory ? ", until it ran out of memory" : "");
    printf("  allocations    %" PRIu64 "\n", figures->allocations);
    printf("  frees          %" PRIu64 "\n", figures->frees);
    printf("  skipped frees  %" PRIu64 "\n", figures->skipped_frees);
    printf("  peak live      %s\n", BYTES_TEXT(figures->peak_live_bytes));
    printf("  peak reserved  %s", BYTES_TEXT(figures->peak_reserved_bytes));
    if (figures->peak_live_bytes)
        printf(" (%.3f x live)", (double)figures->peak_reserved_bytes / (double)figures->peak_live_bytes);
    printf("\n  map calls      %" PRIu64 "\n", figures->map_calls);
    printf("  page moves     %" PRIu64 "\n", figures->page_moves);
}

static int exit_status_of(weir_status status)
{
    switch (status) {
    case WEIR_ERROR_OUT_OF_MEMORY:
        return EXIT_OUT_OF_MEMORY;
    case WEIR_ERROR_INVALID_ARGUMENT:
    case WEIR_ERROR_INVALID_OPTION:
        return EXIT_BAD_INPUT;
    default:
        return EXIT_FAULT;
    }
}

/* Prints the thread's error text and gives the exit status. path may be NULL, and line 0. */
static int complain(weir_status status, const char *path, uint64_t line)
{
    fputs("weir replay: ", stderr);
    if (path)
        fprintf(stderr, "%s: ", strcmp(path, "-") == 0 ? "standard input" : QUOTED(weir_text(path)));
    if (line)
        fprintf(stderr, "line %" PRIu64 ": ", line);
    fprintf(stderr, "%s\n", weir_last_error());
    return exit_status_of(status);
}

static weir_status play_all(struct replayer *replayer, struct trace_reader *reader)
{
    for (;;) {
        struct trace_step step;
        WEIR_TRY(weir_trace_next(reader, &step));
        if (step.kind == TRACE_END)
            return WEIR_OK;
        WEIR_TRY(weir_replayer_play(replayer, &step));
    }
}

static int play_and_report(struct replayer *replayer, struct trace_reader *reader,
                           const struct arguments *arguments)
{
    weir_status status = play_all(replayer, reader);
    int exit_status = status == WEIR_OK ? 0 : complain(status, arguments->path, reader->line);
    bool out_of_memory = status == WEIR_ERROR_OUT_OF_MEMORY;
    if (status != WEIR_OK && !out_of_memory)
        return exit_status;
    if (weir_replayer_finish(replayer) != WEIR_OK)
        return complain(WEIR_ERROR_INVALID_STATE, NULL, 0);
    (arguments->json ? print_json : print_table)(&replayer->figures, arguments->capacity, out_of_memory);
    return exit_status;
}

static int replay(const struct arguments *arguments)
{
    struct trace_reader reader;
    weir_status status = weir_trace_open(&reader, arguments->path);
    if (status != WEIR_OK)
        return complain(status, arguments->path, 0);
    struct replayer replayer;
    status = weir_replayer_start(&replayer, arguments->capacity);
    int exit_status =
        status == WEIR_OK ? play_and_report(&replayer, &reader, arguments) : complain(status, NULL, 0);
    weir_replayer_destroy(&replayer);
    weir_trace_close(&reader);
    return exit_status;
}

int weir_replay_main(int argc, char **argv)
{
    struct arguments arguments;
    if (parse_arguments(argc, argv, &arguments) != WEIR_OK) {
        fprintf(stderr, "weir replay: %s\n%s", weir_last_error(), usage);
        return EXIT_BAD_INPUT;
    }
    if (!arguments.help)
        return replay(&arguments);
    printf("%s%s", usage, help);
    return 0;
}
