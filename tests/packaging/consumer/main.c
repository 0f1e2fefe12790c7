/* Allocates on a simulated GPU, with nothing but an installed Weir, and prints the headers' version. */
#include <stdio.h>

#include <weir/sim.h>
#include <weir/weir.h>

int main(void)
{
    weir_sim_config config = {.struct_size = sizeof config};
    weir_sim *sim;
    weir_allocator *allocator;
    void *pointer;
    if (weir_sim_create(&config, &sim) != WEIR_OK ||
        weir_create_simulated(sim, NULL, &allocator) != WEIR_OK ||
        weir_alloc(allocator, 0, 4096, NULL, &pointer) != WEIR_OK ||
        weir_free(allocator, pointer, NULL) != WEIR_OK || weir_destroy(allocator) != WEIR_OK) {
        fprintf(stderr, "%s\n", weir_last_error());
        return 1;
    }
    weir_sim_destroy(sim);
    printf("%d.%d.%d\n", WEIR_VERSION_MAJOR, WEIR_VERSION_MINOR, WEIR_VERSION_PATCH);
    return 0;
}
