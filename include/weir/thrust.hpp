/* weir::memory_resource as an allocator for Thrust's containers and for its algorithms' temporary memory:
 *
 *     thrust::device_vector<int, weir::thrust_allocator<int>> values(count);
 *     thrust::sort(thrust::cuda::par(weir::thrust_allocator<char>(stream)).on(stream), ...);
 */
#ifndef WEIR_THRUST_HPP
#define WEIR_THRUST_HPP

#include <weir/memory_resource.hpp>

#include <optional>

#include <thrust/device_malloc_allocator.h>

namespace weir
{

template <typename T> class thrust_allocator : public thrust::device_malloc_allocator<T>
{
public:
    using pointer = typename thrust::device_malloc_allocator<T>::pointer;
    using size_type = typename thrust::device_malloc_allocator<T>::size_type;

    template <typename U> struct rebind {
        using other = thrust_allocator<U>;
    };

    /* Its memory may be used on any stream, as that of Thrust's own allocator may. */
    explicit thrust_allocator(memory_resource resource = {}) : resource_(resource) {}

    /* Its memory is used in the order of stream, which is faster. */
    explicit thrust_allocator(weir_stream stream, memory_resource resource = {})
        : resource_(resource), stream_(stream)
    {
    }

    template <typename U>
    thrust_allocator(const thrust_allocator<U> &other) : resource_(other.resource_), stream_(other.stream_)
    {
    }

    pointer allocate(size_type count)
    {
        if (count > this->max_size())
            throw std::bad_array_new_length();
        void *block = stream_ ? resource_.allocate(cuda::stream_ref(*stream_), count * sizeof(T), alignof(T))
                              : resource_.allocate_sync(count * sizeof(T), alignof(T));
        return pointer(static_cast<T *>(block));
    }

    void deallocate(pointer block, size_type count) noexcept
    {
        if (stream_)
            resource_.deallocate(cuda::stream_ref(*stream_), block.get(), count * sizeof(T), alignof(T));
        else
            resource_.deallocate_sync(block.get(), count * sizeof(T), alignof(T));
    }

    bool operator==(const thrust_allocator &other) const noexcept
    {
        return resource_ == other.resource_ && stream_ == other.stream_;
    }

    bool operator!=(const thrust_allocator &other) const noexcept { return !(*this == other); }

private:
    template <typename U> friend class thrust_allocator;

    memory_resource resource_;
    std::optional<weir_stream> stream_;
};

} // namespace weir

#endif
