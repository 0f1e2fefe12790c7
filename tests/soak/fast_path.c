/* Counts the calls that take the compute pool's fast path, which no statistic tells from the slow one. */
#include "pools/compute/fast_path.h"
#include "actor_tally.h"

/* The linker sends the library's calls here. */
__typeof__(weir_fast_alloc) real_alloc __asm__("__real_weir_fast_alloc");
__typeof__(weir_fast_alloc) counted_alloc __asm__("__wrap_weir_fast_alloc");
__typeof__(weir_fast_free) real_free __asm__("__real_weir_fast_free");
__typeof__(weir_fast_free) counted_free __asm__("__wrap_weir_fast_free");

bool counted_alloc(struct device *device, uint64_t size, weir_stream handle, weir_address *address)
{
    bool done = real_alloc(device, size, handle, address);
    FEAT(fast_allocations) += done;
    return done;
}

bool counted_free(struct device *device, weir_address address, const weir_stream *handle)
{
    bool done = real_free(device, address, handle);
    FEAT(fast_frees) += done;
    return done;
}
