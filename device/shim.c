#include "device/shim.h"

#include <dlfcn.h>

#include "device/real.h"
#include "device/shim_folder.h"

struct graphs weir_process_graphs = {.lock = PTHREAD_MUTEX_INITIALIZER,
                                     .all = {&weir_process_graphs.all, &weir_process_graphs.all}};

static const struct shim *_Atomic attached;

static struct weir_graph *begin(void)
{
    return weir_graphs_begin(&weir_process_graphs);
}

/* Passing through the gate waits for a fence that is being recorded. */
static void set_complete(bool complete)
{
    weir_process_graphs.complete = complete;
    if (weir_graphs_exclude(&weir_process_graphs))
        weir_graphs_admit(&weir_process_graphs);
}

static const struct shim_graph_hooks hooks = {begin, weir_graphs_end, weir_graphs_release, set_complete};

/* A handle of the library that holds an address, or NULL. */
static void *library_at(const void *address, int flags)
{
    Dl_info place;
    return dladdr(address, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD | flags) : NULL;
}

/* Its name may lead to the driver instead, so the shim is found by one of its functions. */
static const struct shim *shim_at(const void *function)
{
    void *library = function ? library_at(function, 0) : NULL;
    return library ? dlsym(library, SHIM_SYMBOL) : NULL;
}

const struct shim *weir_shim_in_path(void *library)
{
    PFN_cuGetProcAddress_v12000 look_up = dlsym(library, "cuGetProcAddress_v2");
    const struct shim *shim = shim_at((void *)look_up);
    void *function = NULL;
    CUdriverProcAddressQueryResult found;
    if (!shim || look_up("cuStreamBeginCapture", &function, 10010, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found))
        return NULL;
    bool seen = shim->is_wrapper(function) && shim->is_wrapper(dlsym(library, "cuStreamBeginCapture_v2"));
    return seen ? shim : NULL;
}

static bool has_shim(void *driver)
{
    return driver && (dlsym(driver, SHIM_SYMBOL) || shim_at(dlsym(driver, "cuGetProcAddress_v2")));
}

weir_status weir_shim_load(const char *shim_file)
{
    bool unused = !dlopen(DRIVER_NAME, RTLD_LAZY | RTLD_NOLOAD);
    if (has_shim(dlopen(DRIVER_NAME, RTLD_LAZY)))
        return WEIR_OK;
    struct shim_folder folder;
    WEIR_TRY(weir_shim_folder_make(shim_file, &folder));
    void *library = dlopen(folder.library, RTLD_NOW);
    const struct shim *shim = library ? dlsym(library, SHIM_SYMBOL) : NULL;
    if (!shim)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "%s", dlerror());
    shim->take_over(unused);
    return WEIR_OK;
}

void weir_shim_attach(weir_driver *driver)
{
    const struct shim *shim = real_of(driver)->cuda.shim;
    if (!shim || !shim->attach(&hooks))
        return;
    library_at(&hooks, RTLD_NODELETE);
    attached = shim;
}

void weir_shim_serve_memory(const struct shim_memory_hooks *memory_hooks)
{
    const struct shim *shim = attached;
    if (shim)
        shim->serve_memory(memory_hooks);
}
