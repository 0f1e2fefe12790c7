#include "device/nccl_api.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#include "base/error.h"

#define NO_NCCL(...) WEIR_FAIL(WEIR_ERROR_NO_NCCL, __VA_ARGS__)

#define SONAME "libnccl.so.2"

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

static weir_status check_version(void *library, const char *path, struct nccl_api *nccl)
{
    ncclResult_t (*get_version)(int *) = dlsym(library, "ncclGetVersion");
    int code;
    if (!get_version || get_version(&code) != ncclSuccess)
        return NO_NCCL("%s is not NCCL: it has no working ncclGetVersion", *path ? path : SONAME);
    nccl->file = file_of(get_version);
    nccl->version = code < 10000 ? code / 1000 * 10000 + code % 1000 : code; /* it gained a digit in 2.9 */
    if (nccl->version < NCCL_OLDEST)
        return NO_NCCL(
            "%s is NCCL %d.%d.%d, and the communication pool needs 2.24 or later; upgrade it, or set "
            "DDP_DISABLE_COMM_MEM=1",
            nccl->file, NCCL_PARTS(nccl->version));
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
    *nccl = (struct nccl_api){.file = ""};
    void *library;
    WEIR_TRY(open_library(path, &library));
    WEIR_TRY(check_version(library, path, nccl));
#define FIND(name) WEIR_TRY(find(library, nccl->file, "nccl" #name, &nccl->name))
    FIND(GetErrorString);
    FIND(GetLastError);
    FIND(MemAlloc);
    FIND(MemFree);
    FIND(CommRegister);
    FIND(CommDeregister);
    FIND(CommCuDevice);
    FIND(CommGetAsyncError);
    if (nccl->version >= NCCL_WITH_WINDOWS) {
        FIND(CommWindowRegister);
        FIND(CommWindowDeregister);
    }
    return WEIR_OK;
}
