#include "tests/sim/rig.h"

#include <stdlib.h>
#include <string.h>

weir_sim *sim;
weir_driver *driver;

static size_t seen[WEIR_SIM_MISUSE + 1], seen_in_all;

bool found(size_t count, weir_sim_finding kind)
{
    size_t in_all = weir_sim_findings(sim, WEIR_SIM_ANY_FINDING);
    bool right = in_all == seen_in_all + count;
    seen_in_all = in_all;
    if (kind == WEIR_SIM_ANY_FINDING)
        return right;
    seen[kind] += count;
    return right && weir_sim_findings(sim, kind) == seen[kind];
}

const char *latest_finding(void)
{
    const char *text = weir_sim_finding_text(sim, weir_sim_findings(sim, WEIR_SIM_ANY_FINDING) - 1);
    return text ? text : "no finding was kept";
}

void rig_start(weir_sim_config config)
{
    if (sim)
        SILENT();
    weir_sim_destroy(sim);
    memset(seen, 0, sizeof seen);
    seen_in_all = 0;
    config.struct_size = sizeof config;
    OK(weir_sim_create(&config, &sim));
    driver = weir_sim_driver(sim);
    int devices;
    OK(DRIVE(device_count, &devices));
    for (int device = 0; device < devices; device++)
        OK(DRIVE(device_open, device, &(struct weir_device_info){0}));
}

void rig_setup(void)
{
    rig_start((weir_sim_config){.devices = 2});
}

void rig_teardown(void)
{
    weir_sim_destroy(sim);
    sim = NULL;
    driver = NULL;
}

size_t below(size_t bound)
{
    static unsigned state = 1;
    return (size_t)rand_r(&state) % bound;
}

weir_stream new_stream(int device)
{
    weir_stream stream;
    OK(weir_sim_stream_create(sim, device, false, &stream));
    return stream;
}

weir_stream new_blocking_stream(int device)
{
    weir_stream stream;
    OK(weir_sim_stream_create(sim, device, true, &stream));
    return stream;
}

weir_event new_event(int device)
{
    weir_event event;
    OK(DRIVE(event_create, device, &event));
    return event;
}

weir_handle new_handle(int device, size_t size)
{
    weir_handle handle;
    OK(DRIVE(create, device, size, &handle));
    return handle;
}

weir_sim_gate *close_gate(weir_stream stream)
{
    weir_sim_gate *gate;
    OK(weir_sim_gate_close(sim, stream, &gate));
    return gate;
}

char *map_handle(int device, weir_handle handle, size_t size)
{
    weir_address address;
    OK(DRIVE(reserve, device, size, &address));
    OK(DRIVE(map, device, address, size, handle));
    OK(DRIVE(set_access, device, address, size));
    return pointer_to(address);
}

char *new_memory(int device, size_t size)
{
    return map_handle(device, new_handle(device, size), size);
}

char *new_segment(int device, size_t size)
{
    weir_address address;
    OK(DRIVE(segment_alloc, device, size, &address));
    return pointer_to(address);
}

weir_event recorded_on(weir_stream stream)
{
    weir_event event = new_event(0);
    OK(DRIVE(event_record, 0, event, stream));
    return event;
}

bool is_done(weir_event event)
{
    bool done;
    OK(DRIVE(event_done, 0, event, &done));
    return done;
}

void order(weir_stream first, weir_stream second)
{
    weir_event event = recorded_on(first);
    OK(DRIVE(stream_wait, 0, second, event));
    OK(DRIVE(event_destroy, 0, event));
}
