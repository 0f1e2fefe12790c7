#include "tools/report/page/page.h"

#include <stdlib.h>

#include "base/error.h"
#include "tools/report/page/document.h"

struct page {
    size_t traces;
};

weir_status weir_page_create(struct page **page)
{
    *page = calloc(1, sizeof **page);
    return *page ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

void weir_page_destroy(struct page *page)
{
    free(page);
}

weir_status weir_page_add_trace(struct page *page, const char *path, struct trace *trace)
{
    (void)path;
    (void)trace;
    page->traces++;
    return WEIR_OK;
}

weir_status weir_page_add(struct page *page, const char *path)
{
    return weir_page_add_trace(page, path, NULL);
}

weir_status weir_page_write(struct page *page, const char *diagnosis, FILE *out)
{
    WEIR_TRY(weir_document_begin(out, diagnosis));
    return weir_document_end(out, page->traces);
}
