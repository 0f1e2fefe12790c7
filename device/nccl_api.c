#include "device/nccl_api.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#include "base/error.h"

#define NO_NCCL(...) WEIR_FAIL(WEIR_ERROR_NO_NCCL, __VA_ARGS__)

#define SONAME "libnccl.so.2"

/* From 2.24, ncclMemAlloc gives one physical handle on any device, and registration is local and lazy. */
enum {
    OLDEST_NCCL = 22400
};

static weir_status open_library(const char *path, void **library)
{
    if (!*path && dlsym(RTLD_DEFAULT, "ncclGetVersion")) {
        *library = RTLD_DEFAULT;
        return WEIR_OK;
    }
    /* A soname also finds a copy that was loaded privately and from any folder, as PyTorch's is. */
    *library = dlopen(*path ? path : SONAME, RTLD_NOW | RTLD_LOCAL);
    if (!*library)
        return NO_NCCL("cannot load NCCL (%s); give its path in the nccl_library option, or do without the "
                       "communication pool by setting DDP_DISABLE_COMM_MEM=1",
                       dlerror());
    return WEIR_OK;
}

static const char *file_of(const void *function)
{
    Dl_info info;
    return dladdr(function, &info) && info.dli_fname ? info.dli_fname : SONAME;
}

static weir_status check_version(void *library, const char *path, const char **file)
{
    ncclResult_t (*get_version)(int *) = dlsym(library, "ncclGetVersion");
    int version;
    if (!get_version || get_version(&version) != ncclSuccess)
        return NO_NCCL("%s is not NCCL: it has no working ncclGetVersion", *path ? path : SONAME);
    *file = file_of(get_version);
    int major_unit = version < 10000 ? 1000 : 10000; /* the code gained a digit in 2.9 */
    if (version < OLDEST_NCCL)
        return NO_NCCL(
            "%s is NCCL %d.%d.%d, and the communication pool needs 2.24 or later; upgrade it, or set "
            "DDP_DISABLE_COMM_MEM=1",
            *file, version / major_unit, version % major_unit / 100, version % 100);
    return WEIR_OK;
}

static weir_status find(void *library, const char *file, const char *name, void *member)
{
    void *function = dlsym(library, name);
    memcpy(member, &function, sizeof function);
    return function ? WEIR_OK : NO_NCCL("%s lacks %s", file, name);
}

weir_status weir_nccl_load(const char *path, struct nccl_api *nccl)
{
    void *library;
    const char *file;
    WEIR_TRY(open_library(path, &library));
    WEIR_TRY(check_version(library, path, &file));
#define FIND(name) WEIR_TRY(find(library, file, "nccl" #name, &nccl->name))
    FIND(GetErrorString);
    FIND(GetLastError);
    FIND(MemAlloc);
    FIND(MemFree);
    FIND(CommRegister);
    FIND(CommDeregister);
    FIND(CommCuDevice);
    return WEIR_OK;
}
