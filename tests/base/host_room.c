/* The host's room, read from made-up /proc and /sys folders. */
#include "base/host_room.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "base/bytes.h"

static char root[] = "/tmp/weir-host-room-XXXXXX";

static void put(const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *file = fopen(path, "w");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void make_root(void)
{
    cr_assert(mkdtemp(root));
    put("proc/meminfo", "MemTotal:       8192 kB\nMemFree:          16 kB\nMemAvailable:   4096 kB\n");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_root(void)
{
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

TestSuite(host_room, .init = make_root, .fini = remove_root);

Test(host_room, without_a_limit_it_is_what_the_kernel_has_available)
{
    cr_assert_eq(weir_host_room(root), 4 * MIB);
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/memory.max", "max\n");
    put("sys/fs/cgroup/memory.current", "900\n");
    cr_assert_eq(weir_host_room(root), 4 * MIB);
    put("proc/meminfo", "MemAvailable:   4096 kB\nSwapFree:   1024 kB\n");
    cr_assert_eq(weir_host_room(root), 5 * MIB);
}

Test(host_room, a_group_above_the_processs_own_limits_it_and_cache_gives_way)
{
    put("proc/self/cgroup", "0::/slurm/job 7/step\n");
    put("sys/fs/cgroup/slurm/job 7/step/memory.max", "max\n");
    put("sys/fs/cgroup/slurm/job 7/memory.max", "1000\n");
    put("sys/fs/cgroup/slurm/job 7/memory.current", "900\n");
    put("sys/fs/cgroup/slurm/job 7/memory.stat", "anon 1\ninactive_file 300\nactive_file 20\n");
    cr_assert_eq(weir_host_room(root), 420);
    put("sys/fs/cgroup/slurm/job 7/memory.current", "1400\n");
    cr_assert_eq(weir_host_room(root), 0);
}

Test(host_room, a_container_of_version_1_has_its_group_at_the_top)
{
    put("proc/self/cgroup", "11:cpu,cpuacct:/docker/c\n10:memory:/docker/c\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
    put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50\ntotal_active_file 5\n");
    cr_assert_eq(weir_host_room(root), 155);
}

Test(host_room, what_cannot_be_read_sets_no_bound)
{
    cr_assert_gt(weir_host_room("/dev/null"), UINT64_MAX / 2);
}

Test(host_room, this_host_has_some_and_no_more_than_its_memory)
{
    struct sysinfo host;
    uint64_t room = weir_host_room("");
    cr_assert_eq(sysinfo(&host), 0);
    cr_assert(room && room <= ((uint64_t)host.totalram + host.totalswap) * host.mem_unit);
}
