#include "tools/report/html.h"

#include "tools/report/page/page.h"

const struct output weir_html_output = {"page", "--html", "<", ".html"};

struct builder {
    const struct writer *writer;
    struct page *page;
    char *diagnosis;
};

static weir_status add_trace(struct builder *builder, const struct summary *rank)
{
    struct input *input = &builder->writer->inputs->items[rank->input];
    if (input->on_page)
        return WEIR_OK;
    input->on_page = true;
    WEIR_TRY(weir_writer_reread(builder->writer, input, "weir report: drawing"));
    weir_status status = weir_page_add_trace(builder->page, input->path, input->trace);
    weir_trace_close(input->trace);
    input->trace = NULL;
    return status;
}

/* The page may leave later traces out, so those that the findings name come first. */
static weir_status add_traces(struct builder *builder, const struct diagnosis *diagnosis)
{
    for (size_t i = 0; i < diagnosis->findings.count; i++) {
        const struct finding *finding = &diagnosis->findings.items[i];
        WEIR_TRY(add_trace(builder, finding->rank));
        if (finding->others.count)
            WEIR_TRY(add_trace(builder, finding->others.items[0]));
        if (finding->kind == FINDING_PEAK_DIFFERS)
            WEIR_TRY(add_trace(builder, finding->peak.typical));
    }
    WEIR_TRY(add_trace(builder, weir_highest_rank(diagnosis)));
    for (size_t i = 0; i < diagnosis->ranks.count; i++)
        WEIR_TRY(add_trace(builder, diagnosis->ranks.items[i]));
    return WEIR_OK;
}

static weir_status print_to_text(const struct diagnosis *diagnosis, char **text)
{
    size_t length;
    FILE *out = open_memstream(text, &length);
    if (!out)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = weir_diagnosis_print(diagnosis, out);
    if (fclose(out) != 0)
        return WEIR_FAIL_HOST_MEMORY();
    return status;
}

static weir_status print_page(void *context, FILE *out)
{
    const struct builder *builder = context;
    return weir_page_write(builder->page, builder->diagnosis, out);
}

weir_status weir_html_write(const struct writer *writer)
{
    struct builder builder = {.writer = writer};
    WEIR_TRY(weir_page_create(&builder.page));
    weir_status status = add_traces(&builder, writer->diagnosis);
    if (status == WEIR_OK) {
        *writer->culprit = writer->path;
        status = print_to_text(writer->diagnosis, &builder.diagnosis);
    }
    if (status == WEIR_OK)
        status = weir_output_save(&weir_html_output, writer->path, print_page, &builder);
    free(builder.diagnosis);
    weir_page_destroy(builder.page);
    return status;
}
