#include "tools/doctor.h"

#include <getopt.h>
#include <stdlib.h>

#include "base/text.h"
#include "tools/doctor/report.h"
#include "tools/exit_status.h"

#define BAD_USAGE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

static const char usage[] = "Usage: weir doctor [--json] [--log FILE...]\n";

static const char help[] = "\nReports the driver, NCCL, the GPUs and the settings, and for each zero-copy "
                           "path what stands in its way.\n"
                           "It opens each visible GPU for a moment, and communicates with nothing.\n\n"
                           "  --log FILE...  Also say whether a job really used registered buffers. Each "
                           "FILE, or - for standard input,\n"
                           "                 is its output under " LOG_ADVICE "\n"
                           "  --json         Print one JSON object\n\n"
                           "Exit status: 0, whatever it finds; 2 for bad usage or a file that cannot be "
                           "read; 3 for any other failure.\n";

struct arguments {
    const char **logs; /* has room for every argument */
    size_t log_count;
    bool json, help, takes_logs;
};

static weir_status add_log(struct arguments *arguments, const char *path)
{
    if (!arguments->takes_logs)
        return BAD_USAGE("unexpected argument %s; logs follow --log", QUOTED(weir_text(path)));
    arguments->logs[arguments->log_count++] = path;
    return WEIR_OK;
}

/* option is getopt_long's result for word. */
static weir_status take_argument(struct arguments *arguments, int option, const char *word)
{
    switch (option) {
    case 1:
        return add_log(arguments, word);
    case 'l':
        arguments->takes_logs = true;
        return optarg ? add_log(arguments, optarg) : WEIR_OK;
    case 'j':
        arguments->json = true;
        return WEIR_OK;
    case 'h':
        arguments->help = true;
        return WEIR_OK;
    default:
        return BAD_USAGE("unknown option %s", QUOTED(weir_text(word)));
    }
}

static weir_status parse_arguments(int argc, char **argv, struct arguments *arguments)
{
    static const struct option options[] = {{"log", optional_argument, NULL, 'l'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {NULL, 0, NULL, 0}};
    arguments->logs = calloc((size_t)argc, sizeof *arguments->logs);
    if (!arguments->logs)
        return WEIR_FAIL_HOST_MEMORY();
    for (int at = optind, option; (option = getopt_long(argc, argv, "-:h", options, NULL)) != -1; at = optind)
        WEIR_TRY(take_argument(arguments, option, argv[at]));
    for (int at = optind; at < argc; at++)
        WEIR_TRY(add_log(arguments, argv[at]));
    return arguments->takes_logs && !arguments->log_count ? BAD_USAGE("--log needs a file") : WEIR_OK;
}

static weir_status examine(const struct arguments *arguments)
{
    struct report *report;
    WEIR_TRY(weir_report_make(arguments->logs, arguments->log_count, &report));
    (arguments->json ? weir_report_print_json : weir_report_print)(report, stdout);
    weir_report_destroy(report);
    return WEIR_OK;
}

int weir_doctor_main(int argc, char **argv)
{
    struct arguments arguments = {0};
    weir_status status = parse_arguments(argc, argv, &arguments);
    bool misused = status != WEIR_OK;
    if (!misused && arguments.help)
        printf("%s%s", usage, help);
    else if (!misused)
        status = examine(&arguments);
    free(arguments.logs);
    if (status == WEIR_OK)
        return 0;
    fprintf(stderr, "weir doctor: %s\n%s", weir_last_error(), misused ? usage : "");
    return status == WEIR_ERROR_INVALID_ARGUMENT ? EXIT_BAD_INPUT : EXIT_FAULT;
}
