/* Reading the library's options. */
#ifndef WEIR_TORCH_OPTIONS_H
#define WEIR_TORCH_OPTIONS_H

#include <weir/weir.h>

#include <cstdlib>
#include <cstring>
#include <string>

namespace weir_torch
{

/* Empty if it cannot be read, as in a forked child. */
inline std::string option_text(weir_allocator *allocator, const char *name)
{
    char text[512];
    return weir_get_option(allocator, name, text, sizeof text) == WEIR_OK ? text : "";
}

/* A count, or a size, which reads back as a whole number and a binary unit, such as "1536MiB". */
inline uint64_t option_number(weir_allocator *allocator, const char *name)
{
    static const char prefixes[] = "KMGT";
    std::string text = option_text(allocator, name);
    char *unit = nullptr;
    uint64_t number = strtoull(text.c_str(), &unit, 10);
    const char *prefix = *unit ? strchr(prefixes, *unit) : nullptr;
    return prefix ? number << (10 * (prefix - prefixes + 1)) : number;
}

} // namespace weir_torch

#endif
