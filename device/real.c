/* The real driver: loading it, and opening devices. */
#include "device/real.h"

#include <stdlib.h>
#include <string.h>

#include "device/shim.h"

static void close_driver(weir_driver *driver)
{
    struct real_driver *real = real_of(driver);
    for (int i = 0; i < real->device_count; i++)
        if (real->devices[i].context)
            real->cuda.DevicePrimaryCtxRelease(real->devices[i].handle);
    pthread_mutex_destroy(&real->lock);
    free(real->nccl_path);
    free(real);
}

static weir_status device_count(weir_driver *driver, int *count)
{
    *count = real_of(driver)->device_count;
    return WEIR_OK;
}

static weir_status describe_device(weir_driver *driver, int device, struct real_device *state)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_KEPT));
    state->info.has_context_fence = visit.cuda->CtxRecordEvent != NULL;
    weir_status status = VISIT_CALL(&visit, DeviceTotalMem, &state->info.total_bytes, state->handle);
    return visit_end(&visit,
                     status == WEIR_OK ? weir_real_describe_pages(visit.cuda, device, state) : status);
}

static weir_status start_device(struct real_driver *real, int device)
{
    struct real_device *state = &real->devices[device];
    CUcontext context;
    WEIR_TRY(CUDA_CALL(&real->cuda, device, DeviceGet, &state->handle, device));
    WEIR_TRY(CUDA_CALL(&real->cuda, device, DevicePrimaryCtxRetain, &context, state->handle));
    state->context = context;
    weir_status status = describe_device(&real->table, device, state);
    if (status != WEIR_OK) {
        real->cuda.DevicePrimaryCtxRelease(state->handle);
        state->context = NULL;
    }
    return status;
}

static weir_status device_open(weir_driver *driver, int device, struct weir_device_info *info)
{
    struct real_driver *real = real_of(driver);
    if (device < 0 || device >= real->device_count)
        return WEIR_FAIL(WEIR_ERROR_INVALID_DEVICE, "there is no device %d: the driver has %d", device,
                         real->device_count);
    struct real_device *state = &real->devices[device];
    struct visit visit = {.cuda = &real->cuda, .device = device};
    visit_relax(&visit);
    pthread_mutex_lock(&real->lock);
    weir_status status = state->context ? WEIR_OK : start_device(real, device);
    if (status == WEIR_OK)
        *info = state->info;
    pthread_mutex_unlock(&real->lock);
    return visit_end(&visit, status);
}

weir_status weir_real_count_devices(const struct cuda_api *cuda, int *count)
{
    if (CUDA_CALL(cuda, -1, DeviceGetCount, count) != WEIR_OK)
        return WEIR_FAIL(WEIR_ERROR_NO_DRIVER, "no usable GPU: %s", weir_last_error());
    if (*count <= 0)
        return WEIR_FAIL(WEIR_ERROR_NO_DRIVER,
                         "the CUDA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    return WEIR_OK;
}

static void fill_table(weir_driver *table)
{
    table->graphs = &weir_process_graphs;
    table->close = close_driver;
    table->device_count = device_count;
    table->device_open = device_open;
    weir_real_add_memory(table);
    weir_real_add_host(table);
    weir_real_add_sharing(table);
    weir_real_add_streams(table);
    weir_real_add_nccl(table);
    weir_real_add_clock(table);
}

weir_status weir_driver_open(const char *cuda_path, const char *nccl_path, weir_driver **driver)
{
    struct cuda_api cuda;
    int count;
    WEIR_TRY(weir_cuda_load(cuda_path, &cuda));
    WEIR_TRY(weir_real_count_devices(&cuda, &count));

    struct real_driver *real = calloc(1, sizeof *real + (size_t)count * sizeof *real->devices);
    char *path = strdup(nccl_path);
    if (!real || !path) {
        free(real);
        free(path);
        return WEIR_FAIL_HOST_MEMORY();
    }
    real->cuda = cuda;
    real->nccl_path = path;
    real->device_count = count;
    pthread_mutex_init(&real->lock, NULL);
    fill_table(&real->table);
    *driver = &real->table;
    return WEIR_OK;
}
