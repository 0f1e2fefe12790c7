#include "tools/trace/file_type.h"

#include <string.h>

#define COMPRESSED(tool)                                                                                     \
    "this is binary data, perhaps compressed; pipe it through " tool " and give - as the file"
#define UTF16 "this is UTF-16 text; save the trace as UTF-8"

static const struct {
    const char *start, *message;
} kinds[] = {
    {"\x1f", COMPRESSED("zcat")},
    {"(\xb5/\xfd", COMPRESSED("zstdcat")},
    {"\375"
     "7zXZ",
     COMPRESSED("xzcat")},
    {"BZh", COMPRESSED("bzcat")},
    {"\xff\xfe", UTF16},
    {"\xfe\xff", UTF16},
    {"\177ELF", "this is an ELF program or library, not a trace"},
    {"PK\x03", "this is a zip archive, such as torch.save writes, not a trace"},
    {"\x89PNG", "this is a PNG image, not a trace"},
    {"\xff\xd8\xff", "this is a JPEG image, not a trace"},
    {"GIF8", "this is a GIF image, not a trace"},
    {"%PDF", "this is a PDF document, not a trace"},
    {"SQLite format", "this is an SQLite database, not a trace"},
    {"\x89WEIR", "this is a recording that was damaged by being copied as text; copy it again as binary"},
    {"\xef\xbf\xbdWEIR",
     "this is a recording that was damaged by being copied as text; copy it again as binary"},
    {"{", "this looks like JSON, not a trace"},
    {"[{", "this looks like JSON, not a trace"},
    {"[ {", "this looks like JSON, not a trace"},
    {"[[", "this looks like JSON, not a trace"},
    {"[]", "this looks like JSON, not a trace"},
    {"[\"", "this looks like JSON, not a trace"},
    {"<", "this looks like HTML or XML, not a trace"},
};

const char *weir_file_type_message(struct text start)
{
    if (weir_text_is(start, "["))
        start = weir_text("[]");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        size_t length = strlen(kinds[i].start);
        if (start.length >= length && memcmp(start.start, kinds[i].start, length) == 0)
            return kinds[i].message;
    }
    return NULL;
}
