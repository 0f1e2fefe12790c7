#include "tools/report/command.h"

#include "base/text.h"
#include "tools/escape.h"
#include "tools/exit_status.h"
#include "tools/report/diff.h"
#include "tools/report/html.h"
#include "tools/report/perfetto.h"

#define BAD_USAGE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define DEFAULT_PAGE "weir-report.html"

enum {
    KEPT_SNAPSHOTS = 64
};

static const char usage[] =
    "Usage: weir report TRACE... [--json] [--html [FILE]] [--perfetto FILE] [--progress]\n"
    "       weir report --diff BEFORE AFTER [--json] [--progress]\n";

static const char help[] =
    "\nSays where the memory went and what would fix it: what was live at the peak, what was held, leaks,\n"
    "stalled collectives, and which rank differs. A TRACE is a recording, a PyTorch memory snapshot or a\n"
    "text trace, which may be .gz or .xz; a folder of recordings or snapshots, one a rank; or - for\n"
    "standard input.\n\n"
    "  --diff         Say which sites account for the change in the peak between two traces or folders\n"
    "  --json         Print one JSON object\n"
    "  --html [FILE]  Also write a page with a timeline, a flame graph, an address map and a table; by\n"
    "                 default " DEFAULT_PAGE "\n"
    "  --perfetto FILE\n"
    "                 Also write memory counters, collectives and ranges for Perfetto, as JSON\n"
    "  --progress     Show progress on long files even if standard error is not a terminal\n\n"
    "Exit status: 0, whatever it finds; 2 for bad usage or input; 3 for any other failure.\n";

struct arguments {
    ARRAY_OF(const char *) traces;
    const char *page, *export;
    bool page_was_next_word, json, diff, progress, help;
};

/* Moves *at past any word that the option takes. */
static weir_status take_option(struct arguments *arguments, char **argv, int *at)
{
    const char *word = argv[*at], *next = argv[*at + 1];
    if (strcmp(word, "--json") == 0) {
        arguments->json = true;
    } else if (strcmp(word, "--diff") == 0) {
        arguments->diff = true;
    } else if (strcmp(word, "--progress") == 0) {
        arguments->progress = true;
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        arguments->help = true;
    } else if (strcmp(word, "--html") == 0) {
        arguments->page_was_next_word = next && next[0] != '-';
        arguments->page = arguments->page_was_next_word ? argv[++*at] : DEFAULT_PAGE;
    } else if (strncmp(word, "--html=", strlen("--html=")) == 0) {
        arguments->page_was_next_word = false;
        arguments->page = word + strlen("--html=");
    } else if (strcmp(word, "--perfetto") == 0) {
        arguments->export = next && next[0] != '-' ? argv[++*at] : "";
    } else if (strncmp(word, "--perfetto=", strlen("--perfetto=")) == 0) {
        arguments->export = word + strlen("--perfetto=");
    } else {
        return BAD_USAGE("unknown option %s", QUOTED(weir_text(word)));
    }
    if (arguments->export && !*arguments->export)
        return BAD_USAGE("--perfetto needs the name of a file to write");
    if (arguments->export && arguments->page && strcmp(arguments->export, arguments->page) == 0)
        return BAD_USAGE("the page and the export have the same name");
    return arguments->page && !*arguments->page ? BAD_USAGE("the page's name is empty") : WEIR_OK;
}

static weir_status check_diff(const struct arguments *arguments)
{
    const char **paths = arguments->traces.items;
    if (arguments->page || arguments->export)
        return BAD_USAGE("--diff writes no page or export");
    if (arguments->traces.count != SIDES)
        return BAD_USAGE("--diff takes two traces, not %zu; give a run's ranks as a folder",
                         arguments->traces.count);
    bool both_standard = strcmp(paths[BEFORE], "-") == 0 && strcmp(paths[AFTER], "-") == 0;
    return both_standard ? BAD_USAGE("only one trace can be standard input") : WEIR_OK;
}

static weir_status parse_arguments(int argc, char **argv, struct arguments *arguments)
{
    bool options_ended = false;
    for (int at = 1; at < argc; at++) {
        if (!options_ended && strcmp(argv[at], "--") == 0)
            options_ended = true;
        else if (!options_ended && argv[at][0] == '-' && argv[at][1])
            WEIR_TRY(take_option(arguments, argv, &at));
        else
            WEIR_TRY(ARRAY_PUSH(&arguments->traces, argv[at]));
    }
    if (arguments->diff && !arguments->help)
        return check_diff(arguments);
    if (arguments->traces.count || arguments->help)
        return WEIR_OK;
    if (!arguments->page_was_next_word || strstr(arguments->page, ".htm"))
        return BAD_USAGE("no trace was given");
    /* "weir report --html TRACE" can mean only one thing. */
    WEIR_TRY(ARRAY_PUSH(&arguments->traces, arguments->page));
    arguments->page = DEFAULT_PAGE;
    return WEIR_OK;
}

/* The culprit and its trace are what a failure is about. */
struct run {
    const struct arguments *arguments;
    input_array inputs;
    struct diagnosis *diagnosis;
    const char *culprit;
    struct trace *trace;
};

static weir_status read_input(struct run *run, size_t place)
{
    struct input *input = &run->inputs.items[place];
    bool again = run->arguments->page || run->arguments->export;
    bool keep = again && (!S_ISREG(input->status.st_mode) || strcmp(input->path, "-") == 0);
    char label[64] = "weir report";
    if (run->inputs.count > 1)
        snprintf(label, sizeof label, "weir report: %zu of %zu", place + 1, run->inputs.count);
    run->culprit = input->path;
    WEIR_TRY(weir_trace_open(input->path, keep, &input->trace));
    run->trace = input->trace;
    /* Python would take as long again to read it for the page or the export. */
    keep |= again && weir_trace_facts(input->trace)->kind == TRACE_SNAPSHOT && place < KEPT_SNAPSHOTS;
    weir_trace_show_progress(input->trace, label, run->arguments->progress);
    WEIR_TRY(weir_diagnosis_add(run->diagnosis, place, input->path, input->trace));
    run->trace = NULL;
    if (!keep) {
        weir_trace_close(input->trace);
        input->trace = NULL;
    }
    return WEIR_OK;
}

static weir_status write_file(struct run *run, const char *path, weir_status (*write)(const struct writer *))
{
    if (!(run->culprit = path))
        return WEIR_OK;
    const struct arguments *arguments = run->arguments;
    FILE *out = arguments->json ? stderr : stdout;
    fflush(stdout);
    WEIR_TRY(write(&(struct writer){path, run->diagnosis, &run->inputs, arguments->progress, &run->culprit}));
    fputs(arguments->json ? "Wrote " : "\nWrote ", out);
    weir_write_for_terminal(out, path);
    fputc('\n', out);
    return WEIR_OK;
}

static weir_status diagnose(struct run *run, const char **paths, size_t count)
{
    for (size_t i = 0; i < count; i++)
        WEIR_TRY(weir_inputs_add(&run->inputs, run->culprit = paths[i]));
    if ((run->culprit = run->arguments->page))
        WEIR_TRY(weir_output_check(&weir_html_output, run->culprit, &run->inputs));
    if ((run->culprit = run->arguments->export))
        WEIR_TRY(weir_output_check(&weir_perfetto_output, run->culprit, &run->inputs));
    for (size_t i = 0; i < run->inputs.count; i++)
        WEIR_TRY(read_input(run, i));
    run->culprit = NULL;
    return weir_diagnosis_conclude(run->diagnosis);
}

static weir_status report(struct run *run)
{
    const struct arguments *arguments = run->arguments;
    WEIR_TRY(diagnose(run, arguments->traces.items, arguments->traces.count));
    WEIR_TRY((arguments->json ? weir_diagnosis_print_json : weir_diagnosis_print)(run->diagnosis, stdout));
    WEIR_TRY(write_file(run, arguments->export, weir_perfetto_write));
    return write_file(run, arguments->page, weir_html_write);
}

static weir_status compare(struct run runs[static SIDES])
{
    const struct arguments *arguments = runs->arguments;
    const char **paths = arguments->traces.items;
    struct diff diff = {runs->diagnosis, .paths = paths};
    for (size_t side = 0; side < SIDES; side++) {
        runs[side].diagnosis->for_comparison = true;
        WEIR_TRY(diagnose(&runs[side], &paths[side], 1));
    }
    weir_status status = weir_diff_make(&diff);
    if (status == WEIR_OK)
        status = (arguments->json ? weir_diff_print_json : weir_diff_print)(&diff, stdout);
    free(diff.rows.items);
    return status;
}

static int run_report(const struct arguments *arguments)
{
    struct diagnosis diagnoses[SIDES] = {0};
    struct run runs[SIDES] = {{arguments, .diagnosis = &diagnoses[BEFORE]},
                              {arguments, .diagnosis = &diagnoses[AFTER]}};
    weir_status status = arguments->diff ? compare(runs) : report(runs);
    const struct run *last = &runs[runs[AFTER].culprit != NULL];
    int exit_status =
        status == WEIR_OK ? 0 : weir_trace_complain("report", last->culprit, last->trace, status);
    for (size_t side = 0; side < SIDES; side++) {
        weir_diagnosis_destroy(&diagnoses[side]);
        weir_inputs_destroy(&runs[side].inputs);
    }
    return exit_status;
}

int weir_report_main(int argc, char **argv)
{
    struct arguments arguments = {0};
    int exit_status = 0;
    if (parse_arguments(argc, argv, &arguments) != WEIR_OK) {
        fprintf(stderr, "weir report: %s\n%s", weir_last_error(), usage);
        exit_status = EXIT_BAD_INPUT;
    } else if (arguments.help) {
        printf("%s%s", usage, help);
    } else {
        exit_status = run_report(&arguments);
    }
    free(arguments.traces.items);
    return exit_status;
}
