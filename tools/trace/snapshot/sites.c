#include "tools/trace/snapshot/sites.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define AUTOGRAD_NODE "torch::autograd::generated::"

static bool starts_with(struct text text, const char *word)
{
    return text.length >= strlen(word) && memcmp(text.start, word, strlen(word)) == 0;
}

static bool ends_with(struct text text, const char *word)
{
    return text.length >= strlen(word) &&
           memcmp(text.start + text.length - strlen(word), word, strlen(word)) == 0;
}

static bool has(struct text text, char byte)
{
    return memchr(text.start, byte, text.length) != NULL;
}

static struct text base_name(struct text path)
{
    size_t start = path.length;
    while (start && path.start[start - 1] != '/' && path.start[start - 1] != '\\')
        start--;
    return (struct text){path.start + start, path.length - start};
}

/* "<stdin>", a notebook's cell and a script with no extension are Python too. */
static bool is_python(const struct frame *frame)
{
    struct text name = base_name(frame->file);
    if (ends_with(name, ".py") || ends_with(name, ".ipynb"))
        return true;
    bool native = !frame->line || has(frame->function, ':') || has(frame->function, '(');
    return !native && name.length && (starts_with(name, "<") || !(has(name, '.') || has(name, '?')));
}

/* Outside site-packages, a folder named torch may as well be the user's. */
static bool is_part_of_torch(struct text name)
{
    static const char *const parts[] = {"amp",
                                        "ao",
                                        "autograd",
                                        "backends",
                                        "cuda",
                                        "distributed",
                                        "distributions",
                                        "export",
                                        "fx",
                                        "jit",
                                        "nn",
                                        "optim",
                                        "utils",
                                        "functional.py",
                                        "overrides.py",
                                        "serialization.py",
                                        "func",
                                        "nested",
                                        "sparse",
                                        "storage.py",
                                        "library.py"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (weir_text_is(name, parts[i]))
            return true;
    return starts_with(name, "_");
}

static struct text take_component(struct text *path)
{
    size_t length = 0;
    while (length < path->length && path->start[length] != '/' && path->start[length] != '\\')
        length++;
    struct text component = {path->start, length};
    length += length < path->length;
    *path = (struct text){path->start + length, path->length - length};
    return component;
}

/* Code that PyTorch generates counts as its own. */
static bool is_in_pytorch(struct text path)
{
    bool inside = starts_with(path, "<eval_with_key>");
    for (struct text parent = {"", 0}; path.length;) {
        struct text name = take_component(&path);
        if (ends_with(parent, "-packages"))
            inside = weir_text_is(name, "torch");
        else if (weir_text_is(parent, "torch"))
            inside |= is_part_of_torch(name);
        inside |= path.length && starts_with(name, "torchinductor_");
        parent = name;
    }
    return inside;
}

/* An installed package's file keeps its path within the package. */
static struct text short_name(struct text path)
{
    struct text name = base_name(path);
    while (path.length)
        if (ends_with(take_component(&path), "-packages") && path.length)
            name = path;
    return name;
}

/* Such as "MmBackward0", or empty. */
static struct text autograd_node(struct text function)
{
    struct text name = {"", 0};
    if (starts_with(function, AUTOGRAD_NODE)) {
        struct text rest = {function.start + strlen(AUTOGRAD_NODE), function.length - strlen(AUTOGRAD_NODE)};
        if (!weir_text_cut(&rest, ':', &name) || !starts_with(rest, ":apply("))
            name.length = 0;
    }
    return name;
}

enum site_rank weir_site_rank(const struct frame *frame)
{
    if (is_python(frame))
        return is_in_pytorch(frame->file) ? SITE_IN_PYTORCH : SITE_OF_USER;
    if (autograd_node(frame->function).length)
        return SITE_AUTOGRAD_NODE;
    return starts_with(frame->function, "torch::autograd::Engine::") ? SITE_AUTOGRAD_ENGINE : SITE_NONE;
}

struct text weir_site_text(const struct frame *frame, char *buffer, size_t capacity)
{
    struct text file = short_name(frame->file), node = autograd_node(frame->function);
    if (is_python(frame))
        snprintf(buffer, capacity, "%.*s:%" PRIu64 " %.*s", (int)file.length, file.start, frame->line,
                 (int)frame->function.length, frame->function.start);
    else
        snprintf(buffer, capacity, "backward pass%s%.*s", node.length ? ": " : "", (int)node.length,
                 node.start);
    return weir_text(buffer);
}
