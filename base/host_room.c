#include "base/host_room.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"

/* Both versions of control groups. Cached files count as usage, but give way. */
static const struct hierarchy {
    const char *line, *mount, *limit, *usage, *idle_cache, *busy_cache;
} hierarchies[] = {{"0::", "", "memory.max", "memory.current", "inactive_file ", "\nactive_file "},
                   {":memory:", "/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                    "total_inactive_file ", "total_active_file "}};

/* What follows key on the first line that has it. A newline in key stands for the line's start. */
static bool read_after(const char *folder, const char *name, const char *key, char text[PATH_MAX])
{
    char line[PATH_MAX];
    const char *found = NULL;
    FILE *file = snprintf(line, sizeof line, "%s/%s", folder, name) < PATH_MAX ? fopen(line, "re") : NULL;
    if (!file)
        return false;
    line[0] = '\n';
    while (!found && fgets(line + 1, sizeof line - 1, file))
        found = strstr(line, key);
    fclose(file);
    if (found)
        snprintf(text, PATH_MAX, "%.*s", (int)strcspn(found + strlen(key), "\n"), found + strlen(key));
    return found != NULL;
}

static uint64_t read_number(const char *folder, const char *name, const char *key, uint64_t otherwise)
{
    char text[PATH_MAX], *end;
    if (!read_after(folder, name, key, text))
        return otherwise;
    uint64_t number = strtoull(text, &end, 10);
    return end == text ? otherwise : number;
}

static uint64_t room_in_group(const char *folder, const struct hierarchy *hierarchy)
{
    uint64_t limit = read_number(folder, hierarchy->limit, "\n", UINT64_MAX);
    if (limit == UINT64_MAX)
        return limit;
    uint64_t cache = read_number(folder, "memory.stat", hierarchy->idle_cache, 0) +
                     read_number(folder, "memory.stat", hierarchy->busy_cache, 0);
    return excess(limit, excess(read_number(folder, hierarchy->usage, "\n", 0), cache));
}

/* A batch system limits a group above the process's own, and a container may mount its own as the top. */
static uint64_t room_in_hierarchy(const char *root, const struct hierarchy *hierarchy)
{
    char group[PATH_MAX], folder[2 * PATH_MAX];
    uint64_t room = UINT64_MAX;
    if (!read_after(root, "proc/self/cgroup", hierarchy->line, group))
        return room;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, hierarchy->mount, group);
        room = min_u64(room, room_in_group(folder, hierarchy));
    }
    return room;
}

uint64_t weir_host_room(const char *root)
{
    uint64_t available = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX / KIB);
    uint64_t swap = read_number(root, "proc/meminfo", "SwapFree:", 0);
    uint64_t room = min_u64(available + swap, UINT64_MAX / KIB) * KIB;
    for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++)
        room = min_u64(room, room_in_hierarchy(root, &hierarchies[i]));
    return room;
}
