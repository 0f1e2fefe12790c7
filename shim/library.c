#include "shim/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include <weir/allocator.h>

/* The shim was loaded through a link. */
static void *load_from_beside(void)
{
    Dl_info own;
    char path[PATH_MAX + sizeof LIBRARY_NAME];
    if (!dladdr((void *)library_start, &own) || !realpath(own.dli_fname, path))
        return NULL;
    memcpy(strrchr(path, '/') + 1, LIBRARY_NAME, sizeof LIBRARY_NAME);
    return dlopen(path, RTLD_NOW);
}

void library_start(void)
{
    void *library = dlopen(LIBRARY_NAME, RTLD_NOW | RTLD_NOLOAD);
    if (!library && !(library = load_from_beside()))
        return;
    __typeof__(&weir_default) get_default = dlsym(library, "weir_default");
    __typeof__(&weir_device_count) count_devices = dlsym(library, "weir_device_count");
    weir_allocator *allocator;
    if (get_default && count_devices && get_default(&allocator) == WEIR_OK)
        (void)count_devices(allocator, &(int){0});
}
