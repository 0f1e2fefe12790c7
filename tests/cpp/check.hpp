/* What the C++ test programs share. */
#ifndef WEIR_TESTS_CPP_CHECK_HPP
#define WEIR_TESTS_CPP_CHECK_HPP

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <weir/weir.h>

inline void check_at(bool holds, const char *code, int line)
{
    if (holds)
        return;
    std::fprintf(stderr, "line %d: %s is false; Weir's last error: %s\n", line, code, weir_last_error());
    std::exit(EXIT_FAILURE);
}

#define CHECK(condition) check_at((condition), #condition, __LINE__)
#define OK(call) CHECK((call) == WEIR_OK)

template <typename Error, typename Call> bool throws(const char *words, Call call)
{
    try {
        call();
    } catch (const Error &error) {
        return std::strstr(error.what(), words) != nullptr;
    }
    return false;
}

inline uint64_t requested_bytes(weir_allocator *allocator, int device, weir_reading reading = WEIR_CURRENT)
{
    weir_stats *stats = nullptr;
    OK(weir_stats_read(allocator, device, WEIR_POOL_COMPUTE, &stats));
    uint64_t bytes = weir_stats_gauge(stats, WEIR_GAUGE_REQUESTED_BYTES, WEIR_SIZES_ALL, reading);
    weir_stats_free(stats);
    return bytes;
}

#endif
