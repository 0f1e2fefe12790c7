/* weir::memory_resource on the simulator, through the reference type of whichever CCCL it is built with. */
#include <weir/memory_resource.hpp>
#include <weir/sim.h>

#include "check.hpp"

#if __has_include(<rmm/resource_ref.hpp>)
#include <rmm/resource_ref.hpp>
using Reference = rmm::device_async_resource_ref;
#elif CCCL_VERSION >= 3001000
using Reference = cuda::mr::resource_ref<cuda::mr::device_accessible>;
#else
using Reference = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#endif

namespace
{

constexpr size_t big = size_t{256} << 20;
constexpr size_t alignment = 256;

weir_sim *sim;
weir_allocator *allocator;

weir_stream stream_on(int device)
{
    weir_stream stream = nullptr;
    OK(weir_sim_stream_create(sim, device, false, &stream));
    return stream;
}

void follows_its_streams_device(Reference reference)
{
    cuda::stream_ref stream(stream_on(1));
#if CCCL_VERSION >= 3001000
    void *block = reference.allocate(stream, 1000, alignment);
    CHECK(requested_bytes(allocator, 1) == 1000);
    reference.deallocate(stream, block, 1000, alignment);
#else
    void *block = reference.allocate_async(1000, alignment, stream);
    CHECK(requested_bytes(allocator, 1) == 1000);
    reference.deallocate_async(block, 1000, alignment, stream);
#endif
    CHECK(requested_bytes(allocator, 1) == 0 && requested_bytes(allocator, 0, WEIR_PEAK) == 0);
}

void keeps_a_block_from_its_own_stream_after_a_free_with_none(weir::memory_resource resource)
{
    weir_stream home = stream_on(0), reader = stream_on(0);
    for (uint32_t round = 1; round <= 3; round++) {
        void *block = round < 3 ? resource.allocate(cuda::stream_ref(home), big, alignment)
                                : resource.allocate_sync(big);
        OK(weir_sim_fill(sim, home, block, big, round));
        OK(weir_sim_stream_synchronize(sim, home));
        OK(weir_sim_delay(sim, reader, 1000000));
        OK(weir_sim_expect(sim, reader, block, big, round));
        resource.deallocate_sync(block, big);
    }
    OK(weir_sim_synchronize(sim));
    CHECK(weir_sim_findings(sim, WEIR_SIM_ANY_FINDING) == 0 && requested_bytes(allocator, 0) == 0);
}

void names_the_cause_of_a_failure(weir::memory_resource resource)
{
    CHECK(throws<std::bad_alloc>("out of memory on device 0", [&] { resource.allocate_sync(SIZE_MAX); }));
    CHECK(throws<std::invalid_argument>("alignment 1024", [&] { resource.allocate_sync(1, 1024); }));
    CHECK(throws<std::invalid_argument>("alignment 24", [&] { resource.allocate_sync(1, 24); }));
    weir_stream stream = stream_on(0);
    OK(weir_sim_capture_begin(sim, stream));
    CHECK(throws<std::runtime_error>("capturing",
                                     [&] { resource.allocate(cuda::stream_ref(stream), 1, alignment); }));
    OK(weir_sim_capture_end(sim, stream));
}

} // namespace

int main()
try {
    weir_sim_config config{};
    config.struct_size = sizeof config;
    config.devices = 2;
    OK(weir_sim_create(&config, &sim));
    OK(weir_create_simulated(sim, nullptr, &allocator));
    weir::memory_resource resource(allocator);
    CHECK(resource == weir::memory_resource(allocator) && resource != weir::memory_resource());
    follows_its_streams_device(resource);
    keeps_a_block_from_its_own_stream_after_a_free_with_none(resource);
    names_the_cause_of_a_failure(resource);
    CHECK(throws<std::runtime_error>("Weir: ", [] { weir_torch_malloc(1, -1, nullptr); }));
    OK(weir_destroy(allocator));
    weir_sim_destroy(sim);
    std::printf("passed on CCCL %d\n", CCCL_VERSION);
} catch (const std::exception &error) {
    check_at(false, error.what(), __LINE__);
}
