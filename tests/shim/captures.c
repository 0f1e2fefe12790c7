#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weir/allocator.h>

#include "tests/shim/fixture.h"

#define KNOWN(running, kept)                                                                                 \
    do {                                                                                                     \
        cr_assert_eq(graphs->capturing, running);                                                            \
        cr_assert_eq(count_kept(), kept);                                                                    \
    } while (0)

TestSuite(captures, .init = attach_and_close);
TestSuite(lineage, .init = attach_and_close);

static struct graphs *const graphs = &weir_process_graphs;
static struct fake_stream stream, other = {.device = 1};
static handle graph, executable, node;

static int count_kept(void)
{
    int count = 0;
    LIST_EACH_SAFE (link, &graphs->all)
        count++;
    return count;
}

/* Gives the epoch of a block that lived and died in the capture. */
static uint64_t capture(handle *made)
{
    DONE(cuStreamBeginCapture_v2(&stream, 0));
    uint64_t during = graphs->epoch;
    DONE(cuStreamEndCapture(&stream, made));
    return during;
}

static bool is_kept(uint64_t epoch)
{
    return weir_graphs_may_use(graphs, (struct lifetime){epoch, epoch});
}

static void *look_up(const char *name, int version, uint64_t flags)
{
    void *function;
    int status;
    DONE(cuGetProcAddress_v2(name, &function, version, flags, &status));
    return function;
}

static void in_thread(void *(*function)(void *))
{
    pthread_t thread;
    cr_assert(pthread_create(&thread, NULL, function, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void expect_no_fence(void)
{
    cr_assert_not(weir_graphs_exclude(graphs));
}

Test(captures, no_fence_fits_between_the_first_call_and_the_last)
{
    fake_driver()->in_begin = fake_driver()->in_end = expect_no_fence;
    capture(&graph);
    KNOWN(0, 1);
    DONE(cuGraphDestroy(graph));
    KNOWN(0, 0);
}

Test(captures, lookups_give_the_wrappers)
{
    cr_assert_eq(look_up("cuGetProcAddress", 12000, 0), (void *)cuGetProcAddress_v2);
    cr_assert_eq(look_up("cuStreamBeginCapture", 12000, 0), (void *)cuStreamBeginCapture_v2);
    DONE(((__typeof__(&cuStreamBeginCapture_v2))look_up("cuStreamBeginCapture", 12000, 2))(NULL, 0));
    KNOWN(1, 1);
    cr_assert(graphs->complete);
}

Test(captures, the_drivers_full_path_gives_them_too)
{
    void *real = dlopen(FAKE_DRIVER, RTLD_NOW);
    cr_assert_null(dlsym(real, SHIM_SYMBOL));
    DONE(((__typeof__(&cuStreamBeginCapture_v2))dlsym(real, "cuStreamBeginCapture_v2"))(&stream, 0));
    KNOWN(1, 1);
}

static void expect_incomplete(void)
{
    cr_assert_not(graphs->complete);
}

Test(captures, a_newer_form_is_noticed_before_its_first_call)
{
    __typeof__(&cuStreamBeginCapture_v9) begin = look_up("cuStreamBeginCapture", 14000, 0);
    cr_assert(graphs->complete);
    fake_driver()->in_begin = expect_incomplete;
    DONE(begin(&stream, 1, 2, 3, 4, 5, 6, 21));
    cr_assert(stream.status);
}

Test(captures, a_form_that_is_not_exported_is_noticed_at_its_lookup)
{
    look_up("cuStreamBeginCapture", 99000, 0);
    expect_incomplete();
}

Test(captures, a_failed_begin_leaves_the_running_one)
{
    DONE(cuStreamBeginCapture_v2(&stream, 0));
    cr_assert_eq(cuStreamBeginCapture_v2(&stream, 0), FAKE_FAILURE);
    cr_assert_eq(cuStreamBeginCapture_v2(NULL, 0), FAKE_FAILURE);
    KNOWN(1, 1);
}

Test(captures, a_failed_end_counts_only_if_the_capture_has_stopped)
{
    DONE(cuStreamBeginCapture_v2(&stream, 0));
    cr_assert_eq(cuStreamEndCapture(&other, &graph), FAKE_FAILURE);
    stream.ends_fail = true;
    cr_assert_eq(cuStreamEndCapture(&stream, &graph), FAKE_FAILURE);
    KNOWN(1, 1);
    stream.ends_fail = false;
    stream.status = FAKE_INVALIDATED;
    cr_assert_eq(cuStreamEndCapture(&stream, &graph), FAKE_FAILURE);
    KNOWN(0, 0);
}

static void *use_own_stream(void *unused)
{
    cuStreamEndCapture_ptsz(NULL, &graph);
    cuStreamBeginCapture_v2(PER_THREAD_STREAM, 0);
    cuStreamEndCapture_ptsz(NULL, &graph);
    cuStreamBeginCapture_v2_ptsz(NULL, 0);
    return unused;
}

Test(captures, each_thread_has_its_own_default_stream_until_it_ends)
{
    DONE(cuStreamBeginCapture_v2_ptsz(NULL, 0));
    in_thread(use_own_stream);
    KNOWN(1, 2);
    DONE(cuStreamEndCapture(PER_THREAD_STREAM, &graph));
    KNOWN(0, 2);
}

Test(captures, one_ends_with_its_stream_or_its_context)
{
    DONE(cuStreamBeginCapture_v2(&stream, 0));
    DONE(cuStreamBeginCapture_v2(&other, 0));
    DONE(cuDevicePrimaryCtxRelease_v2(1));
    KNOWN(2, 2);
    DONE(cuDevicePrimaryCtxReset_v2(1));
    KNOWN(1, 1);
    DONE(cuStreamDestroy_v2(&other));
    KNOWN(1, 1);
    DONE(cuStreamDestroy_v2(&stream));
    KNOWN(0, 0);
}

static pid_t child;

static void fork_and_capture(void)
{
    fake_driver()->in_begin = NULL;
    if ((child = fork()) == 0)
        _exit(cuStreamBeginCapture_v2(&other, 0) != SUCCESS || graphs->capturing != 1);
}

Test(captures, a_forked_child_leaves_the_library_alone)
{
    int status;
    fake_driver()->in_begin = fork_and_capture;
    DONE(cuStreamBeginCapture_v2(&stream, 0));
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
}

Test(attaching, tells_of_the_captures_that_run_and_no_others)
{
    capture(&graph);
    DONE(cuStreamBeginCapture_v2(&stream, 0));
    attach_and_close();
    attach_and_close();
    KNOWN(1, 1);
    DONE(cuGraphDestroy(graph));
    DONE(cuStreamEndCapture(&stream, &graph));
    KNOWN(0, 1);
}

static bool is_complete_with(const char *conf)
{
    weir_allocator *allocator;
    int count;
    cr_assert(weir_create(conf, &allocator) == WEIR_OK && weir_device_count(allocator, &count) == WEIR_OK);
    weir_destroy(allocator);
    return graphs->complete;
}

Test(attaching, follows_the_options)
{
    cr_assert_not(is_complete_with("driver_shim:off"));
    cr_assert_not(is_complete_with("cuda_library:" FAKE_CUDA));
    cr_assert(is_complete_with(""));
}

Test(attaching, a_second_copy_of_the_library_goes_without)
{
    void *first = dlopen(WEIR_LIBRARY, RTLD_NOW);
    weir_allocator *allocator;
    int count;
    cr_assert_eq(((__typeof__(&weir_default))dlsym(first, "weir_default"))(&allocator), WEIR_OK);
    cr_assert_eq(((__typeof__(&weir_device_count))dlsym(first, "weir_device_count"))(allocator, &count),
                 WEIR_OK);
    dlclose(first);
    cr_assert_not(is_complete_with(""));
    capture(&graph);
    KNOWN(0, 0);
}

Test(lineage, clones_parents_and_executables_keep_a_capture)
{
    handle clone, parent;
    uint64_t during = capture(&graph);
    DONE(cuGraphClone(&clone, graph));
    DONE(cuGraphDestroy(graph));
    DONE(cuGraphCreate(&parent, 0));
    DONE(cuGraphAddChildGraphNode(&node, parent, NULL, 0, clone));
    DONE(cuGraphDestroy(clone));
    DONE(cuGraphInstantiateWithFlags(&executable, parent, 0));
    DONE(cuGraphDestroy(parent));
    cr_assert(is_kept(during));
    DONE(cuGraphExecDestroy(executable));
    KNOWN(0, 0);
}

Test(lineage, only_an_update_that_works_replaces_a_capture)
{
    int verdict;
    uint64_t first = capture(&graph);
    DONE(cuGraphInstantiateWithFlags(&executable, graph, 0));
    DONE(cuGraphDestroy(graph));
    uint64_t second = capture(&graph);
    cr_assert_eq(cuGraphExecUpdate_v2(executable, graph, NULL), FAKE_FAILURE);
    cr_assert(is_kept(first));
    DONE(cuGraphExecUpdate_v2(executable, graph, &verdict));
    DONE(cuGraphDestroy(graph));
    cr_assert(!is_kept(first) && is_kept(second));
}

static bool keeps_what_was_live_at(uint64_t born)
{
    return weir_graphs_may_use(graphs, (struct lifetime){born, graphs->epoch});
}

Test(lineage, a_graph_built_by_hand_counts_when_it_is_instantiated_or_changed)
{
    DONE(cuGraphCreate(&graph, 0));
    uint64_t born = graphs->epoch;
    DONE(cuGraphInstantiateWithFlags(&executable, graph, 0));
    cr_assert(keeps_what_was_live_at(born));
    for (int i = 0; i < 10; i++) {
        born = graphs->epoch;
        cr_assert_not(keeps_what_was_live_at(born));
        DONE(cuGraphExecKernelNodeSetParams_v2(executable, i % 2 ? &stream : &other, NULL));
        cr_assert(keeps_what_was_live_at(born));
    }
    KNOWN(0, 3);
    DONE(cuGraphExecDestroy(executable));
    KNOWN(0, 0);
}

/* Starts a capture, and makes another into a conditional node of it. */
static void capture_body(void)
{
    struct node_parameters values = {.type = NODE_CONDITIONAL, .conditional.count = 1};
    DONE(cuStreamBeginCapture_v2(&stream, 0));
    DONE(cuGraphAddNode_v2(&node, stream.graph, NULL, NULL, 0, &values));
    DONE(cuStreamBeginCaptureToGraph(&other, values.conditional.bodies[0], NULL, NULL, 0, 0));
    DONE(cuStreamEndCapture(&other, &graph));
}

Test(lineage, a_conditional_body_goes_with_its_graph)
{
    capture_body();
    DONE(cuStreamEndCapture(&stream, &graph));
    DONE(cuGraphInstantiateWithFlags(&executable, graph, 0));
    DONE(cuGraphDestroy(graph));
    KNOWN(0, 3);
    DONE(cuGraphExecDestroy(executable));
    KNOWN(0, 0);

    capture_body();
    stream.status = FAKE_INVALIDATED;
    cr_assert_eq(cuStreamEndCapture(&stream, &graph), FAKE_FAILURE);
    KNOWN(0, 0);
}

static handle successor;
static uint64_t during_successor;

static void reuse_the_handle(void)
{
    during_successor = capture(&successor);
}

Test(lineage, a_handle_that_is_reused_before_its_destroy_returns_keeps_the_new_capture)
{
    uint64_t during = capture(&graph);
    fake_driver()->after_destroy = reuse_the_handle;
    DONE(cuGraphDestroy(graph));
    cr_assert_eq(successor, graph);
    cr_assert(!is_kept(during) && is_kept(during_successor));
}
