#include "tools/report/page/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
    NUMBER_LIMIT = 10
};

void weir_buffer_destroy(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

weir_status weir_buffer_status(const struct buffer *buffer)
{
    return buffer->failed ? WEIR_FAIL_HOST_MEMORY() : WEIR_OK;
}

static bool make_room(struct buffer *buffer, size_t size)
{
    size_t needed = buffer->size + size;
    if (needed > buffer->capacity && array_grow(&buffer->bytes, &buffer->capacity, needed, 1) != WEIR_OK)
        buffer->failed = true;
    return !buffer->failed;
}

void weir_buffer_put_bytes(struct buffer *buffer, const void *bytes, size_t size)
{
    if (!size || !make_room(buffer, size))
        return;
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
}

void weir_buffer_put(struct buffer *buffer, uint64_t number)
{
    if (!make_room(buffer, NUMBER_LIMIT))
        return;
    for (; number >= 0x80; number >>= 7)
        buffer->bytes[buffer->size++] = (uint8_t)(number | 0x80);
    buffer->bytes[buffer->size++] = (uint8_t)number;
}

void weir_buffer_put_signed(struct buffer *buffer, int64_t number)
{
    weir_buffer_put(buffer, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

void weir_buffer_put_text(struct buffer *buffer, struct text text, size_t limit)
{
    static const char ellipsis[] = "\xe2\x80\xa6";
    size_t head = text.length, tail = 0, middle = 0;
    if (text.length > limit) {
        middle = sizeof ellipsis - 1;
        head = tail = (limit - middle) / 2;
        for (int i = 0; i < 3; i++) {
            head -= continues_character(text.start[head]);
            tail -= continues_character(text.start[text.length - tail]);
        }
    }
    weir_buffer_put(buffer, head + middle + tail);
    weir_buffer_put_bytes(buffer, text.start, head);
    weir_buffer_put_bytes(buffer, ellipsis, middle);
    if (tail)
        weir_buffer_put_bytes(buffer, text.start + text.length - tail, tail);
}

uint64_t weir_buffer_take(const uint8_t **at)
{
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        uint64_t byte = *(*at)++;
        number |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
}

struct text weir_buffer_take_text(const uint8_t **at)
{
    size_t length = weir_buffer_take(at);
    *at += length;
    return (struct text){(const char *)*at - length, length};
}
