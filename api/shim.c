#include "device/shim.h"

#include "api/allocator.h"

weir_status weir_load_shim(weir_allocator *allocator, const char *file)
{
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(file);
    if (weir_allocator_forked(allocator)) /* it had started */
        return WEIR_OK;
    pthread_mutex_lock(&allocator->lock);
    bool wanted = shim_is_wanted(&allocator->options) && !allocator->driver;
    weir_status status = wanted ? weir_shim_load(file) : WEIR_OK;
    pthread_mutex_unlock(&allocator->lock);
    return status == WEIR_ERROR_NO_DRIVER ? WEIR_OK : status;
}
