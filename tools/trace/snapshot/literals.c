#include "tools/trace/snapshot/literals.h"

weir_status weir_literal_line(struct input *input, char buffer[EVENT_TEXT_LIMIT], struct text *line)
{
    *line = (struct text){buffer, 0};
    for (;;) {
        WEIR_TRY(input_want(input, 1));
        if (!input_left(input))
            return PICKLE_CUT_SHORT();
        char byte = (char)*input->at++;
        if (byte == '\n')
            return WEIR_OK;
        if (line->length < EVENT_TEXT_LIMIT)
            buffer[line->length++] = byte;
    }
}

weir_status weir_literal_skip(struct input *input, uint64_t length)
{
    while (length) {
        WEIR_TRY(input_want(input, 1));
        size_t step = min_u64(length, input_left(input));
        if (!step)
            return PICKLE_CUT_SHORT();
        input->at += step;
        length -= step;
    }
    return WEIR_OK;
}

static weir_status require(struct input *input, size_t count)
{
    WEIR_TRY(input_want(input, count));
    if (input_left(input) < count)
        return PICKLE_CUT_SHORT();
    return WEIR_OK;
}

/* Little-endian and signed, so the largest that fit in 64 bits have a ninth byte of 0. */
weir_status weir_literal_integer(struct input *input, uint64_t length, struct pickle *pickle, pickled *value)
{
    size_t looked_at = min_u64(length, sizeof(uint64_t) + 1);
    WEIR_TRY(require(input, looked_at));
    *value = PICKLED_UNUSABLE;
    if (length <= sizeof(uint64_t) || (length == looked_at && !input->at[length - 1])) {
        bool negative = length && input->at[length - 1] >= 0x80;
        uint64_t bits = negative ? UINT64_MAX : 0;
        for (size_t i = looked_at; i > 0; i--)
            bits = bits << 8 | input->at[i - 1];
        WEIR_TRY(weir_pickle_add_number(pickle, bits, negative, value));
    }
    return weir_literal_skip(input, length);
}

weir_status weir_literal_string(struct input *input, uint64_t length, struct pickle *pickle, pickled *value)
{
    size_t kept = min_u64(length, EVENT_TEXT_LIMIT);
    WEIR_TRY(require(input, kept));
    WEIR_TRY(weir_pickle_add_string(pickle, (struct text){(const char *)input->at, kept}, value));
    return weir_literal_skip(input, length);
}

weir_status weir_literal_decimal(struct text line, struct pickle *pickle, pickled *value)
{
    line.length -= line.length && line.start[line.length - 1] == 'L';
    bool negative = line.length && line.start[0] == '-';
    uint64_t size;
    *value = PICKLED_UNUSABLE;
    if (!weir_parse_count((struct text){line.start + negative, line.length - negative}, &size))
        return WEIR_OK;
    return weir_pickle_add_number(pickle, negative ? 0 - size : size, negative, value);
}

/* A character is a byte of Latin-1, \uXXXX or \UXXXXXXXX. */
static uint32_t take_character(struct text line, size_t *at)
{
    uint8_t byte = (uint8_t)line.start[(*at)++];
    bool escape = byte == '\\' && *at < line.length && (line.start[*at] == 'u' || line.start[*at] == 'U');
    size_t count = escape && line.start[*at] == 'u' ? 4 : 8;
    if (!escape || *at + count >= line.length)
        return byte;
    char digits[9] = {0};
    memcpy(digits, line.start + *at + 1, count);
    *at += count + 1;
    return (uint32_t)min_u64(strtoul(digits, NULL, 16), 0x10ffff);
}

static size_t put_utf8(char *to, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t more = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = more; i > 0; i--, code >>= 6)
        to[i] = (char)(0x80 | (code & 0x3f));
    to[0] = (char)(leads[more] | code);
    return more + 1;
}

weir_status weir_literal_escaped(struct text line, struct pickle *pickle, pickled *value)
{
    char text[EVENT_TEXT_LIMIT + 4];
    size_t length = 0;
    for (size_t at = 0; at < line.length && length < EVENT_TEXT_LIMIT;)
        length += put_utf8(text + length, take_character(line, &at));
    return weir_pickle_add_string(pickle, (struct text){text, length}, value);
}
