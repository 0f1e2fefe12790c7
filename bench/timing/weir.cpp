/* Weir's C interface, on the GPU or with SIMULATED on the simulator. Each case has an allocator of its own.
 */
#include "shape.h"

#include <weir/sim.h>
#include <weir/weir.h>

#include <vector>

static void check(weir_status status)
{
    if (status != WEIR_OK)
        throw std::runtime_error(weir_last_error());
}

#ifdef SIMULATED
struct Streams {
    std::vector<weir_stream> streams;
    weir_sim *sim = nullptr;

    explicit Streams(const Shape &shape) : streams(shape.streams)
    {
        weir_sim_config config{};
        config.struct_size = sizeof config;
        check(weir_sim_create(&config, &sim));
        for (weir_stream &stream : streams)
            check(weir_sim_stream_create(sim, 0, false, &stream));
    }

    static void enter_thread() {}

    static void synchronize() {}

    void destroy_streams() const { weir_sim_destroy(sim); }
};
#else
#include "streams.h"
#endif

struct Heap : Streams {
    using Block = void *;

    weir_allocator *allocator = nullptr;

    explicit Heap(const Shape &shape) : Streams(shape)
    {
#ifdef SIMULATED
        check(weir_create_simulated(sim, nullptr, &allocator));
#else
        check(weir_create(nullptr, &allocator));
#endif
        if (shape.retained)
            for (weir_stream stream : streams)
                check(weir_retain_stream(allocator, 0, stream));
    }

    Block allocate(size_t size, size_t stream)
    {
        Block block = nullptr;
        check(weir_alloc(allocator, 0, size, streams[stream], &block));
        return block;
    }

    void release(Block block, size_t stream)
    {
        check(weir_free(allocator, block, streams[stream]));
    }

    void close()
    {
        check(weir_destroy(allocator));
        destroy_streams();
    }
};

#include "churn.h"
