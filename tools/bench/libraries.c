#include "tools/bench/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

struct driver_functions driver;
struct nccl_functions nccl;

static const char *driver_error(CUresult result)
{
    const char *meaning;
    return driver.GetErrorString(result, &meaning) == CUDA_SUCCESS ? meaning : "unknown error";
}

void check_driver(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        fail(EXIT_FAULT, "%s: %s%s", call, driver_error(result),
             result == CUDA_ERROR_OUT_OF_MEMORY ? "; free the GPU, or pass smaller --sizes" : "");
}

void check_nccl(ncclResult_t result, const char *call)
{
    if (result != ncclSuccess && result != ncclInProgress)
        fail(EXIT_FAULT, "%s: %s: %s", call, nccl.GetErrorString(result), nccl.GetLastError(NULL));
}

bool library_find(void *library, const char *name, void *function)
{
    void *found = dlsym(library, name);
    memcpy(function, &found, sizeof found);
    return found != NULL;
}

static void find_in_driver(void *library, const char *name, int version, void *function)
{
    PFN_cuGetProcAddress_v12000 look_up;
    CUdriverProcAddressQueryResult how;
    void *found = NULL;
    if (!library_find(library, "cuGetProcAddress_v2", &look_up) ||
        look_up(name, &found, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &how) != CUDA_SUCCESS || !found)
        fail(EXIT_NO_GPU, "no usable GPU: the driver lacks %s, so it is a stub or older than CUDA 12.0",
             name);
    memcpy(function, &found, sizeof found);
}

static int load_driver(const char *path)
{
    int count = 0;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail(EXIT_NO_GPU, "no usable GPU: cannot load the CUDA driver (%s)", dlerror());
#define FIND_IN_DRIVER(name, version) find_in_driver(library, "cu" #name, version, &driver.name);
    DRIVER_FUNCTIONS(FIND_IN_DRIVER)
    CUresult result = driver.Init(0);
    if (result == CUDA_SUCCESS)
        result = driver.DeviceGetCount(&count);
    if (result != CUDA_SUCCESS || count < 1)
        fail(EXIT_NO_GPU, "no usable GPU (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES",
             driver_error(result == CUDA_SUCCESS ? CUDA_ERROR_NO_DEVICE : result));
    return count;
}

static void find_in_nccl(void *library, const char *path, const char *name, void *function)
{
    if (!library_find(library, name, function))
        fail(EXIT_FAULT, "%s lacks %s, so it is not NCCL 2.24 or later", path, name);
}

/* Weir then finds the same copy by its soname. */
static void load_nccl(const char *path)
{
    Dl_info info;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail(EXIT_FAULT,
             "cannot load NCCL (%s); activate the environment that has PyTorch, or set "
             "WEIR_CONF=nccl_library:PATH",
             dlerror());
#define FIND_IN_NCCL(name) find_in_nccl(library, path, "nccl" #name, &nccl.name);
    NCCL_FUNCTIONS(FIND_IN_NCCL)
    nccl.file = dladdr(dlsym(library, "ncclGetVersion"), &info) ? info.dli_fname : "";
}

int libraries_load(const char *usual_nccl)
{
    char driver_path[PATH_MAX], nccl_path[PATH_MAX];
    weir_allocator *options;
    if (weir_create(NULL, &options) != WEIR_OK)
        fail(EXIT_BAD_INPUT, "%s", weir_last_error());
    WEIR(weir_get_option(options, "cuda_library", driver_path, sizeof driver_path));
    WEIR(weir_get_option(options, "nccl_library", nccl_path, sizeof nccl_path));
    WEIR(weir_destroy(options));
    int count = load_driver(*driver_path ? driver_path : "libcuda.so.1");
    load_nccl(*nccl_path ? nccl_path : usual_nccl ? usual_nccl : "libnccl.so.2");
    return count;
}
