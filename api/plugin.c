#include <dlfcn.h>
#include <stdio.h>

#include <weir/memory.h>
#include <weir/plugin.h>

#include "api/allocator.h"
#include "base/log.h"

weir_status weir_stream_device(weir_allocator *allocator, weir_stream stream, int *device)
{
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(device);
    int count = allocator->device_count;
    *device = 0;
    WEIR_TRY(count ? weir_allocator_refuse_fork(allocator) : weir_device_count(allocator, &count));
    return count == 1 ? WEIR_OK : allocator->driver->stream_device(allocator->driver, stream, device);
}

weir_status weir_malloc_async(void **pointer, size_t size, weir_stream stream)
{
    weir_allocator *allocator;
    int device;
    REQUIRE_ARGUMENT(pointer);
    *pointer = NULL;
    WEIR_TRY(weir_default(&allocator));
    WEIR_TRY(weir_stream_device(allocator, stream, &device));
    return weir_alloc(allocator, device, size, stream, pointer);
}

weir_status weir_free_async(void *pointer, weir_stream stream)
{
    weir_allocator *allocator;
    WEIR_TRY(weir_default(&allocator));
    return weir_free(allocator, pointer, stream);
}

/* For callers that have no way to hear of a failure. A device is lost at every exit that frees late. */
static void warn(weir_status status, const char *function)
{
    if (status != WEIR_OK && status != WEIR_ERROR_DEVICE_LOST)
        weir_log(WEIR_LOG_WARNING, "%s: %s", function, weir_last_error());
}

/* Calls std::__throw_runtime_error, if the process has it. No lock is held, so there is nothing to unwind. */
static void throw_failure(weir_status status)
{
    char text[WEIR_ERROR_TEXT_SIZE + 32];
    snprintf(text, sizeof text, "%sWeir: %s",
             status == WEIR_ERROR_OUT_OF_MEMORY ? "CUDA out of memory. " : "", weir_last_error());
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void (*thrower)(const char *) = library ? dlsym(library, "_ZSt21__throw_runtime_errorPKc") : NULL;
    if (thrower)
        thrower(text);
    weir_log(WEIR_LOG_WARNING, "%s", text);
}

void *weir_torch_malloc(size_t size, int device, weir_stream stream)
{
    weir_allocator *allocator;
    void *pointer = NULL;
    weir_status status = weir_default(&allocator);
    if (status == WEIR_OK)
        status = weir_alloc(allocator, device, size, stream, &pointer);
    if (status != WEIR_OK)
        throw_failure(status);

    return pointer;
}

static weir_status chosen_or_default(weir_allocator **allocator)
{
    return *allocator ? WEIR_OK : weir_default(allocator);
}

static weir_status free_unjoined(weir_allocator **allocator, void *pointer)
{
    WEIR_TRY(chosen_or_default(allocator));
    return weir_free_unjoined(*allocator, pointer);
}

void weir_torch_free(void *pointer, size_t size, int device, weir_stream stream)
{
    weir_allocator *allocator = NULL;
    (void)size, (void)device, (void)stream;
    warn(free_unjoined(&allocator, pointer), __func__);
}

void weir_torch_record_stream(void *pointer, weir_stream stream)
{
    weir_allocator *allocator;
    weir_status status = weir_default(&allocator);
    if (status == WEIR_OK)
        status = weir_record_stream(allocator, pointer, stream);
    if (status != WEIR_ERROR_INVALID_POINTER) /* PyTorch also passes on tensors that it did not allocate */
        warn(status, __func__);
}

void *weir_cupy_malloc(void *allocator, size_t size, int device)
{
    weir_allocator *chosen = allocator;
    void *pointer = NULL;
    if (chosen_or_default(&chosen) != WEIR_OK ||
        weir_alloc_any_stream(chosen, device, size, &pointer) != WEIR_OK)
        weir_log(WEIR_LOG_WARNING, "%s: %s", __func__, weir_last_error());
    return pointer;
}

void weir_cupy_free(void *allocator, void *pointer, int device)
{
    weir_allocator *chosen = allocator;
    (void)device;
    warn(free_unjoined(&chosen, pointer), __func__);
}
