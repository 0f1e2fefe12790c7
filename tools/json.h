/* Writes nested JSON on one line. In every function, key is NULL for an element of an array. */
#ifndef WEIR_TOOLS_JSON_H
#define WEIR_TOOLS_JSON_H

#include <inttypes.h>
#include <stdbool.h>

#include "tools/escape.h"

struct json {
    FILE *out;
    bool follows; /* another member of the same object or array */
};

/* Writes what precedes a value, and gives the stream to write that to. */
static inline FILE *member(struct json *json, const char *key)
{
    fputs(json->follows ? ", " : "", json->out);
    if (key)
        fprintf(json->out, "\"%s\": ", key);
    json->follows = true;
    return json->out;
}

static inline void begin(struct json *json, const char *key, char bracket)
{
    fputc(bracket, member(json, key));
    json->follows = false;
}

static inline void end(struct json *json, char bracket)
{
    fputc(bracket, json->out);
    json->follows = true;
}

/* NULL gives null. */
static inline void put_text(struct json *json, const char *key, const char *text)
{
    if (text)
        weir_write_json_string(member(json, key), text);
    else
        fputs("null", member(json, key));
}

static inline void put_text_if_any(struct json *json, const char *key, const char *text)
{
    put_text(json, key, text && *text ? text : NULL);
}

static inline void put_number(struct json *json, const char *key, uint64_t number)
{
    fprintf(member(json, key), "%" PRIu64, number);
}

static inline void put_if(struct json *json, const char *key, uint64_t number, bool known)
{
    if (known)
        put_number(json, key, number);
    else
        put_text(json, key, NULL);
}

static inline void put_bool(struct json *json, const char *key, bool value)
{
    fputs(value ? "true" : "false", member(json, key));
}

#endif
