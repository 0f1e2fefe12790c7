/* A program that links Weir and uses its pinned pool keeps the C library's malloc, and so does the C++ that
 * it loads afterwards. */
#include <weir/sim.h>
#include <weir/weir.h>

#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) require(condition, #condition)

enum {
    PROBE_BYTES = 50000 /* too many for glibc's thread cache, and too few for mmap */
};

static void require(bool condition, const char *code)
{
    if (condition)
        return;
    fprintf(stderr, "failed: %s (%s)\n", code, weir_last_error());
    exit(EXIT_FAILURE);
}

static bool draws_on_glibc(void *(*allocate)(size_t))
{
    size_t before = mallinfo2().uordblks;
    void *volatile memory = allocate(PROBE_BYTES);
    bool counted = mallinfo2().uordblks >= before + PROBE_BYTES;
    if (counted)
        free(memory);
    return counted;
}

/* libstdc++'s operator new[] calls whichever operator new it was bound to. */
static bool cxx_draws_on_glibc(void)
{
    void *library = dlopen("libstdc++.so.6", RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "_Znam") : NULL;
    void *(*new_array)(size_t);
    memcpy(&new_array, &symbol, sizeof symbol);
    return !library || draws_on_glibc(new_array);
}

int main(void)
{
    void *malloc_before = dlsym(RTLD_DEFAULT, "malloc");
    weir_sim *sim = NULL;
    weir_allocator *allocator = NULL;
    const char *jemalloc = NULL;
    void *buffer = NULL;
    REQUIRE(weir_sim_create(NULL, &sim) == WEIR_OK);
    REQUIRE(weir_create_simulated(sim, NULL, &allocator) == WEIR_OK);
    REQUIRE(weir_host_alloc(allocator, 1000, &buffer) == WEIR_OK);
    REQUIRE(weir_host_jemalloc(allocator, &jemalloc) == WEIR_OK);
    REQUIRE(jemalloc || !getenv("WEIR_TEST_JEMALLOC"));
    memset(buffer, 1, 1000);

    REQUIRE(dlsym(RTLD_DEFAULT, "malloc") == malloc_before);
    REQUIRE(!dlsym(RTLD_DEFAULT, "mallocx") && !dlsym(RTLD_DEFAULT, "localmallocx"));
    REQUIRE(draws_on_glibc(malloc));
    REQUIRE(cxx_draws_on_glibc());

    REQUIRE(weir_host_free_recorded(allocator, buffer) == WEIR_OK);
    REQUIRE(weir_destroy(allocator) == WEIR_OK);
    weir_sim_destroy(sim);
    printf("malloc is the C library's, with %s\n", jemalloc ? jemalloc : "no jemalloc");
    return EXIT_SUCCESS;
}
