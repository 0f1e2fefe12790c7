/* Every operation gives the right data, although its buffers are freed and overwritten while it waits. */
#include "base/bytes.h"
#include "tests/nccl/rank.h"

/* Returns whether the input was reused in flight. The pool holds the exchange's buffers and little else,
 * which leaves it no choice; an unwaited send must be skipped, so a window then has room for a second pair.
 */
static bool exchange_in_tight_pool(struct rank *rank, weir_comm_pool *pool, weir_comm_kind kind,
                                   struct collective exchange, bool current)
{
    bool skipped = exchange.pattern.operation == SEND_RECEIVE && !current;
    size_t pair = round_up(pattern_input_bytes(&exchange.pattern), WEIR_ALIGNMENT) +
                  round_up(pattern_output_bytes(&exchange.pattern), WEIR_ALIGNMENT);
    if (kind == WEIR_COMM_SYMMETRIC)
        WEIR(weir_comm_reserve(pool, skipped ? 2 * pair : pair, NULL));
    bool reused = exchange_with_reuse(rank, pool, exchange, current);
    pool_verify(rank, pool);
    WEIR(weir_comm_trim(pool));
    REQUIRE(pool_gauge(pool, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT) == 0);
    REQUIRE(!(skipped && reused));
    return reused;
}

static void exchange_everything(struct rank *rank, weir_comm_kind kind)
{
    static const size_t sizes[] = {SMALL_BUCKET, LARGE_BUCKET};
    weir_comm_pool *pool;
    int version;
    NCCL(ncclGetVersion(&version));
    WEIR(weir_comm_pool_create(rank->layer.allocator, rank->layer.device, kind, &pool));
    WEIR(weir_comm_attach(pool, rank->group.comm));
    for (int current = 0; current < 2; current++) {
        int reuses = 0;
        for (enum operation operation = 0; operation < OPERATIONS; operation++)
            for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
                reuses += exchange_in_tight_pool(rank, pool, kind,
                                                 exchange_of(&rank->group, operation, sizes[i]), current);
        REQUIRE(reuses > 0);
    }
    /* Later versions make no window between hosts that have only sockets, and Weir then registers instead. */
    if (kind == WEIR_COMM_SYMMETRIC && version / 100 == 228)
        REQUIRE(pool_counter(pool, WEIR_COUNTER_WINDOWS) == pool_gauge(pool, WEIR_GAUGE_HANDLES, WEIR_ADDED));
    pool_close(pool, &rank->group);
}

void registered_buffers_give_right_data(struct rank *rank)
{
    exchange_everything(rank, WEIR_COMM_REGISTERED);
}

void window_buffers_give_right_data(struct rank *rank)
{
    if (nccl_has_windows())
        exchange_everything(rank, WEIR_COMM_SYMMETRIC);
    else
        skip_case("windows need NCCL 2.27");
}
