#include "tools/trace/text.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

#define BAD_TRACE(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

/* A line without its comment, and with each run of blanks reduced to one space. */
struct line {
    char bytes[256];
    size_t length;
};

weir_status weir_trace_open(struct trace_reader *reader, const char *path)
{
    *reader = (struct trace_reader){strcmp(path, "-") == 0 ? stdin : fopen(path, "rb"), 0};
    if (!reader->file)
        return BAD_TRACE("cannot open it: %s", strerror(errno));
    struct stat info;
    if (fstat(fileno(reader->file), &info) == 0 && S_ISDIR(info.st_mode)) {
        weir_trace_close(reader);
        return BAD_TRACE("it is a directory, not a trace");
    }
    return WEIR_OK;
}

void weir_trace_close(struct trace_reader *reader)
{
    if (reader->file && reader->file != stdin)
        fclose(reader->file);
    reader->file = NULL;
}

/* Like getc, but every kind of line end is '\n'. */
static int next_byte(FILE *file)
{
    int byte = getc_unlocked(file);
    if (byte != '\r')
        return byte;
    byte = getc_unlocked(file);
    if (byte != '\n')
        ungetc(byte, file);
    return '\n';
}

static bool starts_with(const struct line *line, const char *prefix)
{
    return line->length >= strlen(prefix) && memcmp(line->bytes, prefix, strlen(prefix)) == 0;
}

static struct text text_of(const struct line *line)
{
    static const char mark[] = "\xef\xbb\xbf";
    size_t skipped = starts_with(line, mark) ? strlen(mark) : 0;
    return weir_text_trim((struct text){line->bytes + skipped, line->length - skipped});
}

/* line ends with the first byte that text does not have. */
static weir_status refuse_binary(const struct line *line)
{
    if (starts_with(line, "\x1f"))
        return BAD_TRACE(
            "this is binary data, perhaps compressed; pipe it through zcat and give - as the file");
    if (starts_with(line, "\xff\xfe") || starts_with(line, "\xfe\xff"))
        return BAD_TRACE("this is UTF-16 text; save the trace as UTF-8");
    return BAD_TRACE("this is binary data, not a trace: %s",
                     QUOTED(((struct text){line->bytes, line->length})));
}

static weir_status append(struct line *line, int byte)
{
    bool blank = byte == ' ' || byte == '\t';
    if (blank && line->length && line->bytes[line->length - 1] == ' ')
        return WEIR_OK;
    if (line->length == sizeof line->bytes)
        return BAD_TRACE("the line is too long: %s", QUOTED(text_of(line)));
    line->bytes[line->length++] = (char)(blank ? ' ' : byte);
    return byte < ' ' && !blank ? refuse_binary(line) : WEIR_OK;
}

static weir_status read_line(struct trace_reader *reader, struct line *line, bool *ended)
{
    int byte = next_byte(reader->file);
    *ended = byte == EOF;
    reader->line += !*ended;
    line->length = 0;
    for (bool in_comment = false; byte != '\n' && byte != EOF; byte = next_byte(reader->file)) {
        in_comment |= byte == '#';
        if (!in_comment || byte == '\0')
            WEIR_TRY(append(line, byte));
    }
    return ferror(reader->file) ? BAD_TRACE("cannot read it: %s", strerror(errno)) : WEIR_OK;
}

static weir_status parse_field(struct text field, const char *what, uint64_t *value)
{
    if (weir_parse_count(field, value))
        return WEIR_OK;
    size_t sign = field.start[0] == '-', digits = 0;
    while (sign + digits < field.length && field.start[sign + digits] >= '0' &&
           field.start[sign + digits] <= '9')
        digits++;
    if (!digits || sign + digits != field.length)
        return BAD_TRACE("the %s %s is not a whole number in decimal digits", what, QUOTED(field));
    return BAD_TRACE("the %s %s %s", what, QUOTED(field), sign ? "is negative" : "does not fit in 64 bits");
}

static weir_status parse_step(struct text line, struct trace_step *step)
{
    struct text rest = line, verb, id, size;
    weir_text_cut(&rest, ' ', &verb);
    weir_text_cut(&rest, ' ', &id);
    weir_text_cut(&rest, ' ', &size);
    if (weir_text_is(verb, "a") && size.length && !rest.length) {
        step->kind = TRACE_ALLOCATE;
        WEIR_TRY(parse_field(id, "id", &step->id));
        return parse_field(size, "size", &step->size);
    }
    if (weir_text_is(verb, "f") && id.length && !size.length) {
        step->kind = TRACE_FREE;
        return parse_field(id, "id", &step->id);
    }
    return BAD_TRACE("expected \"a ID BYTES\" or \"f ID\", not %s", QUOTED(line));
}

weir_status weir_trace_next(struct trace_reader *reader, struct trace_step *step)
{
    *step = (struct trace_step){.kind = TRACE_END};
    struct line line;
    for (bool ended = false; !ended;) {
        WEIR_TRY(read_line(reader, &line, &ended));
        struct text text = text_of(&line);
        if (text.length)
            return parse_step(text, step);
    }
    return WEIR_OK;
}
