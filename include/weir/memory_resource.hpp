/* Weir as a cuda::mr resource, which RMM and CCCL's containers take. Header-only, C++17. It has the members
 * that the CCCL in use asks for: they were renamed in 3.1. */
#ifndef WEIR_MEMORY_RESOURCE_HPP
#define WEIR_MEMORY_RESOURCE_HPP

#include <cuda/version>

#if CCCL_VERSION < 3001000 && !defined(LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cuda/memory_resource>

#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

#include <weir/weir.h>

namespace weir
{

/* what() is the report of where every byte of the card is. Any other failure is a std::runtime_error. */
class out_of_memory : public std::bad_alloc
{
public:
    /* NOLINTNEXTLINE(bugprone-throw-keyword-missing): it is a member */
    explicit out_of_memory(const char *report) : report_(report) {}

    const char *what() const noexcept override { return report_.what(); }

private:
    std::runtime_error report_; /* which, unlike a string, is copied without throwing */
};

/* Serves the device of the stream that it is given, or else the current one. Copies are equal. */
class memory_resource
{
public:
    memory_resource() { check(weir_default(&allocator_)); }

    /* allocator outlives the resource, its copies and their blocks. */
    explicit memory_resource(weir_allocator *allocator) : allocator_(allocator) {}

    void *allocate(cuda::stream_ref stream, std::size_t bytes, std::size_t alignment)
    {
        void *pointer = nullptr;
        check_alignment(alignment);
        check(weir_alloc(allocator_, device_of(stream.get()), bytes, stream.get(), &pointer));
        return pointer;
    }

    void deallocate(cuda::stream_ref stream, void *pointer, std::size_t /*bytes*/,
                    std::size_t /*alignment*/) noexcept
    {
        report(weir_free(allocator_, pointer, stream.get()));
    }

    /* The block may be used on any stream at once. */
    void *allocate_sync(std::size_t bytes, std::size_t alignment = WEIR_ALIGNMENT)
    {
        void *pointer = nullptr;
        check_alignment(alignment);
        check(weir_alloc_any_stream(allocator_, device_of(nullptr), bytes, &pointer));
        return pointer;
    }

    /* Like cudaFree it is safe while kernels still use the block, but it does not wait for them. */
    void deallocate_sync(void *pointer, std::size_t /*bytes*/,
                         std::size_t /*alignment*/ = WEIR_ALIGNMENT) noexcept
    {
        weir_status status = weir_record_all_streams(allocator_, pointer);
        report(status == WEIR_OK ? weir_free_unjoined(allocator_, pointer) : status);
    }

#if CCCL_VERSION < 3001000
    void *allocate_async(std::size_t bytes, std::size_t alignment, cuda::stream_ref stream)
    {
        return allocate(stream, bytes, alignment);
    }

    void deallocate_async(void *pointer, std::size_t bytes, std::size_t alignment,
                          cuda::stream_ref stream) noexcept
    {
        deallocate(stream, pointer, bytes, alignment);
    }

    void *allocate(std::size_t bytes, std::size_t alignment)
    {
        return allocate_sync(bytes, alignment);
    }

    void deallocate(void *pointer, std::size_t bytes, std::size_t alignment) noexcept
    {
        deallocate_sync(pointer, bytes, alignment);
    }
#endif

    bool operator==(const memory_resource &other) const noexcept
    {
        return allocator_ == other.allocator_;
    }

    bool operator!=(const memory_resource &other) const noexcept
    {
        return !(*this == other);
    }

    friend constexpr void get_property(const memory_resource & /*resource*/,
                                       cuda::mr::device_accessible /*property*/) noexcept
    {
    }

private:
    static void check(weir_status status)
    {
        if (status == WEIR_ERROR_OUT_OF_MEMORY || status == WEIR_ERROR_OUT_OF_HOST_MEMORY)
            throw out_of_memory(weir_last_error());
        if (status != WEIR_OK)
            throw std::runtime_error(std::string("Weir: ") + weir_last_error());
    }

    static void check_alignment(std::size_t alignment)
    {
        if (alignment == 0 || WEIR_ALIGNMENT % alignment != 0)
            throw std::invalid_argument("Weir: the alignment " + std::to_string(alignment) +
                                        " is not a power of two up to " + std::to_string(WEIR_ALIGNMENT));
    }

    /* A free cannot throw. A device is lost at every exit that frees late. */
    static void report(weir_status status) noexcept
    {
        if (status != WEIR_OK && status != WEIR_ERROR_DEVICE_LOST)
            std::fprintf(stderr, "weir: could not free a block: %s\n", weir_last_error());
    }

    int device_of(weir_stream stream) const
    {
        int device = 0;
        check(weir_stream_device(allocator_, stream, &device));
        return device;
    }

    weir_allocator *allocator_ = nullptr;
};

} // namespace weir

#endif
