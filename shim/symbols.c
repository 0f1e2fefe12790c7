#include "shim/symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/shim_interface.h"

struct search {
    ElfW(Addr) own_base;
    struct stat real_file;
    struct symbols *own, *real;
    bool real_came_first;
};

/* The last chain of a GNU hash table ends at the last symbol. */
static size_t count_by_gnu_hash(const uint32_t *header)
{
    uint32_t bucket_count = header[0], first = header[1], last = 0;
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(header + 4) + header[2]);
    const uint32_t *chains = buckets + bucket_count;
    for (uint32_t i = 0; i < bucket_count; i++)
        last = buckets[i] > last ? buckets[i] : last;
    if (last < first)
        return first;
    while (!(chains[last - first] & 1))
        last++;
    return last + 1;
}

static void read_dynamic_section(const ElfW(Dyn) * entry, struct symbols *symbols)
{
    for (; entry->d_tag != DT_NULL; entry++) {
        ElfW(Addr) address = entry->d_un.d_ptr; /* the loader relocates these only if it can write them */
        void *pointer = (void *)(address < symbols->base ? address + symbols->base : address);
        if (entry->d_tag == DT_SYMTAB)
            symbols->table = pointer;
        else if (entry->d_tag == DT_STRTAB)
            symbols->names = pointer;
        else if (entry->d_tag == DT_HASH)
            symbols->count = ((const uint32_t *)pointer)[1];
        else if (entry->d_tag == DT_GNU_HASH)
            symbols->count = count_by_gnu_hash(pointer);
    }
}

static void read_object(const struct dl_phdr_info *object, struct symbols *symbols)
{
    const ElfW(Phdr) *end = object->dlpi_phdr + object->dlpi_phnum;
    symbols->base = object->dlpi_addr;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < end; segment++)
        if (segment->p_type == PT_DYNAMIC)
            read_dynamic_section((const ElfW(Dyn) *)(symbols->base + segment->p_vaddr), symbols);
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < end; segment++)
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)symbols->table - symbols->base - segment->p_vaddr < segment->p_memsz)
            symbols->protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                                  (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

static bool is_file(const char *path, const struct stat *file)
{
    struct stat found;
    return stat(path, &found) == 0 && found.st_dev == file->st_dev && found.st_ino == file->st_ino;
}

static int visit_object(struct dl_phdr_info *object, size_t size, void *argument)
{
    (void)size;
    struct search *search = argument;
    if (object->dlpi_addr == search->own_base) {
        read_object(object, search->own);
    } else if (!search->real->table && is_file(object->dlpi_name, &search->real_file)) {
        read_object(object, search->real);
        search->real_came_first = !search->own->table;
    }
    return search->own->table && search->real->table;
}

bool symbols_find(struct symbols *own, struct symbols *real, bool *real_came_first)
{
    Dl_info self;
    const char *slash = dladdr((void *)visit_object, &self) ? strrchr(self.dli_fname, '/') : NULL;
    if (!slash)
        return false;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/" SHIM_DRIVER_LINK "/" DRIVER_NAME, (int)(slash - self.dli_fname),
             self.dli_fname);
    struct search search = {.own_base = (uintptr_t)self.dli_fbase, .own = own, .real = real};
    bool found = stat(path, &search.real_file) == 0 && dl_iterate_phdr(visit_object, &search);
    *real_came_first = search.real_came_first;
    return found;
}

const char *symbols_function_name(const struct symbols *symbols, size_t index)
{
    const ElfW(Sym) *symbol = &symbols->table[index];
    bool defined = symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
    return defined ? symbols->names + symbol->st_name : NULL;
}

void *symbols_address(const struct symbols *symbols, size_t index)
{
    return (void *)(symbols->base + symbols->table[index].st_value);
}

void *symbols_look_up(const struct symbols *symbols, const char *name)
{
    for (size_t i = 0; i < symbols->count; i++) {
        const char *found = symbols_function_name(symbols, i);
        if (found && strcmp(found, name) == 0)
            return symbols_address(symbols, i);
    }
    return NULL;
}

bool symbols_redirect(const struct symbols *symbols, void *(*replace)(void *function))
{
    uintptr_t start = (uintptr_t)symbols->table & -(uintptr_t)sysconf(_SC_PAGESIZE);
    size_t size = (uintptr_t)(symbols->table + symbols->count) - start;
    if (mprotect((void *)start, size, symbols->protection | PROT_WRITE) != 0)
        return false;
    for (size_t i = 0; i < symbols->count; i++)
        if (symbols_function_name(symbols, i)) /* the loader adds the base again, so this may wrap round */
            symbols->table[i].st_value = (uintptr_t)replace(symbols_address(symbols, i)) - symbols->base;
    mprotect((void *)start, size, symbols->protection);
    return true;
}
