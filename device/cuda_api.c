#include "device/cuda_api.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "device/shim.h"

#define NO_DRIVER(...) WEIR_FAIL(WEIR_ERROR_NO_DRIVER, __VA_ARGS__)

enum {
    OLDEST_DRIVER = 12000,
    MULTICAST_DRIVER = 12010,
    GREEN_CONTEXT_DRIVER = 12040,
    CONTEXT_EVENT_DRIVER = 12050
};

/* Results that the headers of CUDA 12.0 lack. */
enum {
    ERROR_CONTAINED = 226,
    ERROR_TENSOR_MEMORY_LEAK = 721
};

static weir_status classify(CUresult result)
{
    switch ((int)result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return WEIR_ERROR_OUT_OF_MEMORY;
    case CUDA_ERROR_INVALID_DEVICE:
        return WEIR_ERROR_INVALID_DEVICE;
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_DEVICE_NOT_LICENSED:
        return WEIR_ERROR_NO_DRIVER;
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
    case CUDA_ERROR_STREAM_CAPTURE_ISOLATION:
    case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
    case CUDA_ERROR_CAPTURED_EVENT:
        return WEIR_ERROR_CAPTURING;
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return WEIR_ERROR_DEVICE_LOST;
    default:
        return WEIR_ERROR_CUDA;
    }
}

static const char *advice(CUresult result)
{
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return "; a process forked after CUDA started cannot use it";
    if (result == CUDA_ERROR_NO_DEVICE)
        return "; check nvidia-smi and CUDA_VISIBLE_DEVICES";
    if (classify(result) == WEIR_ERROR_DEVICE_LOST)
        return "; the fault may lie in earlier GPU work, and the process must restart";
    return "";
}

weir_status weir_cuda_failure(const struct cuda_api *cuda, int device, const char *call, CUresult result)
{
    if (result == CUDA_ERROR_DEINITIALIZED)
        return WEIR_FAIL(WEIR_ERROR_DEVICE_LOST, "%s came after CUDA had shut down for the process's exit",
                         call);
    const char *name, *meaning;
    if (cuda->GetErrorName(result, &name) != CUDA_SUCCESS)
        name = "error";
    if (cuda->GetErrorString(result, &meaning) != CUDA_SUCCESS)
        meaning = "no description";
    char place[32] = "";
    if (device >= 0)
        snprintf(place, sizeof place, " on device %d", device);
    return WEIR_FAIL(classify(result), "%s failed%s: %s (%s %d)%s", call, place, meaning, name, (int)result,
                     advice(result));
}

static weir_status check_version(void *library, const char *path, int *version)
{
    PFN_cuDriverGetVersion_v2020 get_version = dlsym(library, "cuDriverGetVersion");
    if (!get_version)
        return NO_DRIVER("%s is not a CUDA driver: it lacks cuDriverGetVersion", path);
    CUresult result = get_version(version);
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return NO_DRIVER(
            "%s is the CUDA toolkit's stub, not a driver; install the NVIDIA driver, and keep the "
            "stubs folder off the library path",
            path);
    if (result != CUDA_SUCCESS)
        return NO_DRIVER("cuDriverGetVersion of %s failed with error %d", path, (int)result);
    if (*version < OLDEST_DRIVER)
        return NO_DRIVER("the driver %s supports CUDA %d.%d, and Weir needs 12.0 or later", path,
                         *version / 1000, *version % 1000 / 10);
    return WEIR_OK;
}

static bool find(PFN_cuGetProcAddress_v12000 look_up, const char *name, int version, void *member)
{
    void *function = NULL;
    CUdriverProcAddressQueryResult found;
    if (look_up(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, &found) != CUDA_SUCCESS)
        function = NULL;
    memcpy(member, &function, sizeof function);
    return function != NULL;
}

static weir_status find_all(void *library, const char *path, struct cuda_api *cuda)
{
#define ENTRY(name, since) {"cu" #name, since, offsetof(struct cuda_api, name)},
    static const struct {
        const char *name;
        int version;
        size_t offset;
    } entries[] = {CUDA_FUNCTIONS(ENTRY)};

    PFN_cuGetProcAddress_v12000 look_up = dlsym(library, "cuGetProcAddress_v2");
    if (!look_up)
        return NO_DRIVER("the driver %s lacks cuGetProcAddress_v2", path);
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (!find(look_up, entries[i].name, entries[i].version, (char *)cuda + entries[i].offset))
            return NO_DRIVER("the driver %s lacks %s", path, entries[i].name);
    if (cuda->version >= MULTICAST_DRIVER)
        find(look_up, "cuMulticastGetGranularity", MULTICAST_DRIVER, &cuda->MulticastGetGranularity);
    if (cuda->version >= GREEN_CONTEXT_DRIVER)
        find(look_up, "cuStreamGetGreenCtx", GREEN_CONTEXT_DRIVER, &cuda->StreamGetGreenCtx);
    if (cuda->version >= CONTEXT_EVENT_DRIVER)
        find(look_up, "cuCtxRecordEvent", CONTEXT_EVENT_DRIVER, &cuda->CtxRecordEvent);
    return WEIR_OK;
}

/* NVIDIA's driver makes fabric handles only with one of these. */
static bool lacks_imex_channels(void)
{
    glob_t found = {0};
    int result = glob("/dev/nvidia-caps-imex-channels/channel*", GLOB_NOSORT, NULL, &found);
    globfree(&found);
    return result == GLOB_NOMATCH;
}

weir_status weir_cuda_load(const char *path, struct cuda_api *cuda)
{
    *cuda = (struct cuda_api){.fabric_barred = !*path && lacks_imex_channels()};
    const char *hint = *path ? "check the cuda_library option" : "is the NVIDIA driver installed?";
    path = *path ? path : DRIVER_NAME;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return NO_DRIVER("cannot load the CUDA driver (%s); %s", dlerror(), hint);
    WEIR_TRY(check_version(library, path, &cuda->version));
    cuda->shim = weir_shim_in_path(library);
    shim_own_calls_begin(cuda->shim);
    weir_status status = find_all(library, path, cuda);
    shim_own_calls_end(cuda->shim);
    WEIR_TRY(status);
    return CUDA_CALL(cuda, -1, Init, 0) == WEIR_OK ? WEIR_OK
                                                   : NO_DRIVER("no usable GPU: %s", weir_last_error());
}
