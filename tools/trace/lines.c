#include "tools/trace/lines.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tools/trace/file_type.h"

enum {
    STREAM = 1,
    OPENING_EVENTS = 2,
    SAFE_DIGITS = 19, /* so many always fit in 64 bits */
    PLAIN_LINE_LIMIT = 2 * SAFE_DIGITS + 8
};

/* A line without its comment, and with each run of blanks reduced to one space. */
struct line {
    char bytes[256];
    size_t length;
};

static bool is_blank(int byte)
{
    return byte == ' ' || byte == '\t';
}

/* Takes a blank and a number. Gives NULL if they are not there. */
static inline const uint8_t *take_plain_field(const uint8_t *at, uint64_t *value)
{
    if (!is_blank(*at++))
        return NULL;
    const uint8_t *start = at;
    uint64_t number = 0;
    for (; *at >= '0' && *at <= '9'; at++)
        number = 10 * number + (uint64_t)(*at - '0');
    *value = number;
    return at > start && at - start <= SAFE_DIGITS ? at : NULL;
}

/* The 0 that ends the window stops every step of this. */
static bool take_plain_line(struct input *input, struct event *event)
{
    uint8_t verb = *input->at;
    if (verb != 'a' && verb != 'f')
        return false;
    const uint8_t *at = take_plain_field(input->at + 1, &event->id);
    if (at && verb == 'a')
        at = take_plain_field(at, &event->size);
    if (!at)
        return false;
    at += *at == '\r';
    if (*at != '\n')
        return false;
    input->at = at + 1;
    event->kind = verb == 'a' ? EVENT_ALLOCATE : EVENT_FREE;
    return true;
}

/* Gives EOF at the end, and '\n' for every kind of line end. */
static inline weir_status next_byte(struct input *input, int *byte)
{
    WEIR_TRY(input_want(input, 2));
    *byte = input_left(input) ? *input->at++ : EOF;
    if (*byte == '\r') {
        input->at += *input->at == '\n';
        *byte = '\n';
    }
    return WEIR_OK;
}

static struct text text_of(const struct line *line)
{
    static const char mark[] = "\xef\xbb\xbf";
    bool marked = line->length >= strlen(mark) && memcmp(line->bytes, mark, strlen(mark)) == 0;
    size_t skipped = marked ? strlen(mark) : 0;
    return weir_text_trim((struct text){line->bytes + skipped, line->length - skipped});
}

static weir_status append(struct line *line, int byte)
{
    bool blank = is_blank(byte);
    if (blank && line->length && line->bytes[line->length - 1] == ' ')
        return WEIR_OK;
    if (line->length == sizeof line->bytes)
        return BAD_TRACE("the line is too long: %s", QUOTED(text_of(line)));
    line->bytes[line->length++] = (char)(blank ? ' ' : byte);
    if (byte < ' ' && !blank)
        return BAD_TRACE("this is binary data, not a trace: %s",
                         QUOTED(((struct text){line->bytes, line->length})));
    return WEIR_OK;
}

static weir_status read_line(struct input *input, struct line *line)
{
    line->length = 0;
    for (bool in_comment = false;;) {
        int byte;
        WEIR_TRY(next_byte(input, &byte));
        if (byte == '\n' || byte == EOF)
            return WEIR_OK;
        in_comment |= byte == '#';
        if (!in_comment || byte == '\0')
            WEIR_TRY(append(line, byte));
    }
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

static weir_status parse_line(struct text line, struct event *event)
{
    struct text rest = line, verb, id, size;
    weir_text_cut(&rest, ' ', &verb);
    weir_text_cut(&rest, ' ', &id);
    weir_text_cut(&rest, ' ', &size);
    if (weir_text_is(verb, "a") && size.length && !rest.length) {
        event->kind = EVENT_ALLOCATE;
        WEIR_TRY(parse_field(id, "id", &event->id));
        return parse_field(size, "size", &event->size);
    }
    if (weir_text_is(verb, "f") && id.length && !size.length) {
        event->kind = EVENT_FREE;
        return parse_field(id, "id", &event->id);
    }
    return BAD_TRACE("expected \"a ID BYTES\" or \"f ID\", not %s", QUOTED(line));
}

/* An empty line leaves EVENT_NONE. */
static weir_status take_any_line(const struct lines *lines, struct input *input, struct event *event)
{
    struct line line;
    weir_status status = read_line(input, &line);
    struct text text = text_of(&line);
    if (status == WEIR_OK && text.length)
        status = parse_line(text, event);
    const char *foreign =
        status != WEIR_OK && lines->events == OPENING_EVENTS ? weir_file_type_message(text) : NULL;
    if (foreign)
        return BAD_TRACE("%s", foreign);
    return status;
}

weir_status weir_lines_next(struct lines *lines, struct input *input, struct event *event)
{
    static const struct event opening[OPENING_EVENTS] = {{.kind = EVENT_DEVICE},
                                                         {.kind = EVENT_STREAM, .stream = STREAM}};
    static const struct event blank = {.stream = STREAM};
    *event = lines->events < OPENING_EVENTS ? opening[lines->events] : blank;
    while (event->kind == EVENT_NONE) {
        WEIR_TRY(input_want(input, PLAIN_LINE_LIMIT));
        if (!input_left(input))
            return WEIR_OK;
        lines->number++;
        if (!take_plain_line(input, event))
            WEIR_TRY(take_any_line(lines, input, event));
    }
    lines->events++;
    return WEIR_OK;
}
