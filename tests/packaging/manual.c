/* Surrounds one of the manual's C examples, from the file that EXAMPLE names, with what it takes for granted.
 */
#include <stdio.h>

#include <weir/sim.h>
#include <weir/weir.h>

static weir_sim *machine;
static weir_allocator *allocator;
static weir_stream stream;
static void *target, *pointer;
static const size_t size = 4096;
static const int device = 0;

#define weir_default(found) (*(found) = allocator, WEIR_OK)
#define fill(buffer, size) weir_sim_host_fill(machine, buffer, size, 1)
#define cudaMemcpyAsync(to, from, size, kind, stream) weir_sim_copy(machine, stream, to, from, size)

static int run_example(void)
{
#ifdef EXAMPLE
#include EXAMPLE
#endif
    return 0;
}

/* The examples ignore most results, so a failure shows as the thread's last error. */
int main(void)
{
    weir_sim_create(NULL, &machine);
    weir_create_simulated(machine, NULL, &allocator);
    stream = weir_sim_legacy_stream(machine, device);
    weir_alloc(allocator, device, size, stream, &target);
    int status = run_example();
    weir_free(allocator, pointer, stream);
    weir_sim_synchronize(machine);
    if (status || *weir_last_error() || weir_sim_findings(machine, WEIR_SIM_ANY_FINDING)) {
        (void)fprintf(stderr, "%s\n", weir_last_error());
        return 1;
    }
    puts("no findings");
    return 0;
}
