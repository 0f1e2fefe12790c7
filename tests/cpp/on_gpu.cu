/* Thrust, RMM if it is there, and the cudaMallocAsync look-alikes, on a real GPU. */
#include <weir/thrust.hpp>

#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include "check.hpp"

#if __has_include(<rmm/device_buffer.hpp>)
#define HAS_RMM
#include <rmm/device_buffer.hpp>
#include <rmm/mr/per_device_resource.hpp>
#endif

namespace
{

constexpr int count = 1 << 22;
constexpr size_t bytes = count * sizeof(int);

weir_allocator *allocator;
cudaStream_t stream;

void thrust_sorts_a_vector_with_scratch_from_weir()
{
    thrust::device_vector<int, weir::thrust_allocator<int>> values(count);
    CHECK(requested_bytes(allocator, 0) == bytes);
    auto policy = thrust::cuda::par(weir::thrust_allocator<char>(stream)).on(stream);
    thrust::sequence(policy, values.begin(), values.end(), count - 1, -1);
    thrust::sort(policy, values.begin(), values.end());
    CHECK(values[0] == 0 && values[count - 1] == count - 1);
    CHECK(requested_bytes(allocator, 0, WEIR_PEAK) > bytes);
}

void expect_usable(void *block)
{
    thrust::device_ptr<int> values(static_cast<int *>(block));
    auto policy = thrust::cuda::par.on(stream);
    CHECK(requested_bytes(allocator, 0) == bytes);
    thrust::fill(policy, values, values + count, 3);
    CHECK(thrust::reduce(policy, values, values + count) == 3 * count);
}

void malloc_async_gives_memory_on_its_stream()
{
    void *block = nullptr;
    OK(weir_malloc_async(&block, bytes, stream));
    expect_usable(block);
    OK(weir_free_async(block, stream));
}

#ifdef HAS_RMM
void rmm_takes_its_buffers_from_weir()
{
    rmm::mr::set_current_device_resource(weir::memory_resource());
    rmm::device_buffer buffer(bytes, cuda::stream_ref(stream));
    expect_usable(buffer.data());
    std::puts("RMM");
}
#endif

} // namespace

int main()
{
    OK(weir_default(&allocator));
    CHECK(cudaStreamCreate(&stream) == cudaSuccess);
    thrust_sorts_a_vector_with_scratch_from_weir();
    malloc_async_gives_memory_on_its_stream();
#ifdef HAS_RMM
    rmm_takes_its_buffers_from_weir();
#endif
    CHECK(requested_bytes(allocator, 0) == 0);
    std::puts("passed");
}
