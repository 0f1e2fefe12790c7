/* weir bench collectives on fake_node.c, whose NCCL and cuBLAS lie in made-up wheels. Its times are made up
 * too. */
#include "tests/tools/command.h"

#define BENCH "weir bench collectives --sizes 1001,600K --overlap-size 600K --matrix 8 --iterations 10"

static const struct outcome *on_node(const char *node, const char *command)
{
    return shell(
        "mkdir -p nvidia/nccl/lib nvidia/cu13/lib; ln -s '" FAKE_NODE "' nvidia/nccl/lib/libnccl.so.2\n"
        "ln -s '" FAKE_NODE "' nvidia/cu13/lib/libcublas.so.13\n"
        "printf '#!/bin/sh\\necho /none; echo \"%%s/nvidia\"' \"$PWD\" >python3; chmod +x python3\n"
        "export PATH=$PWD:$PATH FAKE_NODE='%s' WEIR_CONF=cuda_library:$PWD/nvidia/nccl/lib/libnccl.so.2\n"
        "%s",
        node, command);
}

Test(bench_command, each_framework_is_advised_from_its_own_kind_of_memory)
{
    const struct outcome *outcome = on_node("3 125 50 0", BENCH);
    expect_status(outcome, 0);
    expect_in(outcome->out, "nvidia/nccl/lib/libnccl.so.2\"\n# Launcher: none, ranks: 3;");
    expect_in(outcome->out, "# For DDP (slower): set DDP_DISABLE_COMM_MEM=1\n"
                            "#   all_reduce in registered memory ran 0.80x as fast");
    expect_in(outcome->out, "# For FSDP2 (faster): set WEIR_CONF=auto_comm:all\n"
                            "#   all_gather in window memory ran 2.00x as fast");
    expect_in(outcome->out, "# Wrong values: 0\n");
}

Test(bench_command, it_goes_on_without_windows_and_says_nothing_of_them)
{
    const struct outcome *outcome = on_node("2 80 0 0", BENCH " --json --matrix 0");
    expect_status(outcome, 0);
    expect_in(outcome->out, "{\"type\":\"unavailable\",\"buffers\":\"window\"");
    expect_in(outcome->out, "\"job\":\"DDP\",\"verdict\":\"faster\",\"setting\":\"DDP_DISABLE_COMM_MEM=0\"");
    expect_in(outcome->out, "\"job\":\"FSDP2\",\"verdict\":\"unknown\",\"reason\"");
}

Test(bench_command, one_wrong_value_on_one_rank_fails_it_and_ends_all_advice)
{
    const struct outcome *outcome = on_node("2 50 50 1", BENCH " --sizes 5 --matrix 0");
    expect_status(outcome, 1);
    expect_in(outcome->out,
              "# For DDP (unknown): nothing here speaks for a setting\n#   Some results were wrong");
    expect_in(outcome->out, "# Wrong values: 3\n");
}

Test(bench_command, ranks_on_one_gpu_are_told_that_the_times_mean_nothing)
{
    const struct outcome *outcome =
        on_node("1 50 50 0", "weir-bench-collectives --ranks 2 --sizes 600K --matrix 0");
    expect_status(outcome, 0);
    expect_in(outcome->out, "# Ranks share a GPU and talk over sockets: the timings mean nothing");
    cr_expect(!strstr(outcome->out, "(faster)"));
}

Test(bench_command, what_the_machine_or_the_command_lacks_is_named_once)
{
    static const struct {
        const char *node, *command;
        int status;
        const char *words;
    } cases[] = {
        {"2", "WEIR_CONF=cuda_library:./none " BENCH, 77, "cannot load the CUDA driver"},
        {"0", BENCH, 77, "no usable GPU"},
        {"1", BENCH, 77, "only one GPU is visible"},
        {"2", "WEIR_CONF=$WEIR_CONF,nccl_library:./none " BENCH, 3, "cannot load NCCL"},
        {"2", "WEIR_CONF=$WEIR_CONF,nccl_library:libm.so.6 " BENCH, 3, "libm.so.6 lacks ncclGetVersion"},
        {"2", "WEIR_CONF=nonsense:1 " BENCH, 2, "nonsense"},
        {"2", "weir bench", 2, "no benchmark was named"},
        {"2", "weir bench collective", 2, "unknown benchmark \"collective\""},
        {"2", "weir bench collectives --size", 2, "\"--size\" needs a value"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct outcome *outcome = on_node(cases[i].node, cases[i].command);
        expect_status(outcome, cases[i].status);
        expect_in(outcome->err, cases[i].words);
        cr_expect(strncmp(outcome->err, "weir bench: ", 12) == 0 && !strstr(outcome->err, "\nweir bench: "));
        cr_expect_str_empty(outcome->out);
    }
}

Test(bench_command, the_doctor_examines_the_same_nccl)
{
    expect_in(on_node("2 50 50 0", "WEIR_CONF=cuda_library:./none weir doctor")->out, "fake_node/");
}
