/* Counts the calls that take the compute pool's short way, which no statistic tells from the long one. */
#include "pools/plain.h"
#include "actor_tally.h"

/* The linker sends the library's calls here. */
__typeof__(weir_plain_alloc) real_alloc __asm__("__real_weir_plain_alloc");
__typeof__(weir_plain_alloc) counted_alloc __asm__("__wrap_weir_plain_alloc");
__typeof__(weir_plain_free) real_free __asm__("__real_weir_plain_free");
__typeof__(weir_plain_free) counted_free __asm__("__wrap_weir_plain_free");

bool counted_alloc(struct device *device, uint64_t size, weir_stream handle, weir_address *address)
{
    bool done = real_alloc(device, size, handle, address);
    FEAT(plain_allocations) += done;
    return done;
}

bool counted_free(struct device *device, weir_address address, const weir_stream *handle)
{
    bool done = real_free(device, address, handle);
    FEAT(plain_frees) += done;
    return done;
}
