/* Recordings of processes that exit, fork, are killed or run out of room; and how a process knows itself. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include "base/process.h"
#include "reader.h"

TestSuite(processes, .timeout = 600);

struct job {
    pid_t pid;
    int pipe, status;
    const char *folder;
    char output[4096];
};

static struct job launch_program(const char *program, const char *ending)
{
    struct job job = {.folder = new_folder()};
    char *words[] = {(char *)program, (char *)ending, (char *)job.folder, NULL};
    int ends[2];
    posix_spawn_file_actions_t actions;
    cr_assert_eq(pipe(ends), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    unsetenv("WEIR_CONF");
    cr_assert_eq(posix_spawn(&job.pid, program, &actions, NULL, words, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    job.pipe = ends[0];
    return job;
}

static struct job launch(const char *ending)
{
    return launch_program(JOB, ending);
}

static void await_end(struct job *job)
{
    size_t used = 0;
    for (ssize_t count; (count = read(job->pipe, job->output + used, sizeof job->output - 1 - used)) > 0;)
        used += (size_t)count;
    close(job->pipe);
    cr_assert_eq(waitpid(job->pid, &job->status, 0), job->pid);
}

static struct reader *only_recording(const struct job *job)
{
    struct files files = files_in(job->folder, "*");
    cr_assert_eq(files.count, 1, "%s", job->output);
    return reader_open(files.paths[0]);
}

static struct reader *await(struct job *job)
{
    await_end(job);
    return only_recording(job);
}

static void expect_whole_recording(const char *ending)
{
    struct job job = launch(ending);
    struct reader *reader = await(&job);
    cr_assert_eq(job.status, 0, "%s", job.output);
    cr_assert_str_empty(job.output);
    cr_assert_eq(count_like(reader, LIKE(EVENT_ALLOCATE)), 10);
    cr_assert(reader->devices[0].ended && !reader->cut_short);
    cr_assert(strstr(only_like(reader, LIKE(EVENT_FACT, .id = FACT_COMMAND))->text, ending));
    reader_close(reader);
}

Test(processes, exit_closes_the_recording)
{
    expect_whole_recording("exit");
}

Test(processes, exit_does_not_wait_for_a_thread_that_holds_the_devices_lock)
{
    expect_whole_recording("hang");
}

static void expect_end_with_last_thread(const char *words)
{
    if (UNDER_TSAN)
        cr_skip_test("TSan's own thread keeps any such process alive");
    struct job job = launch_program(THREADS_JOB, words);
    if (poll(&(struct pollfd){.fd = job.pipe}, 1, 240000) == 0) /* Weir's threads block every other signal */
        kill(job.pid, SIGKILL);
    await_end(&job);
    cr_assert_eq(job.status, 0, "%s: %s", words, job.output);
    cr_assert_str_eq(job.output, "first handler, last handler");
    cr_assert_eq(files_in(job.folder, "*.weir-live").count, 0, "%s", words);
    if (!strstr(words, "recorder"))
        return;
    struct reader *reader = only_recording(&job);
    cr_assert_eq(count_like(reader, LIKE(EVENT_ALLOCATE)), 3, "%s", words);
    cr_assert(reader->devices[0].ended && !reader->cut_short, "%s", words);
    reader_close(reader);
}

Test(processes, after_pthread_exit_in_main_a_job_ends_with_its_own_last_thread)
{
    expect_end_with_last_thread("recorder live exporter");
    expect_end_with_last_thread("recorder live exporter destroy");
}

Test(processes, the_recorder_alone_keeps_no_job_alive)
{
    expect_end_with_last_thread("recorder");
    expect_end_with_last_thread("recorder destroy");
}

Test(processes, the_live_view_alone_keeps_no_job_alive)
{
    expect_end_with_last_thread("live");
    expect_end_with_last_thread("live destroy");
}

Test(processes, the_exporter_alone_keeps_no_job_alive)
{
    expect_end_with_last_thread("exporter");
    expect_end_with_last_thread("exporter destroy");
}

Test(processes, a_recorder_that_is_stuck_on_its_disk_keeps_no_job_alive)
{
    expect_end_with_last_thread("stuck live");
}

Test(processes, a_forked_child_writes_nothing)
{
    expect_whole_recording("fork");
    expect_whole_recording("fork-early");
}

Test(processes, a_job_that_reuses_the_descriptor_keeps_its_own_file_and_its_recording)
{
    expect_whole_recording("daemon");
}

static void expect_descriptors_left_alone(const char *words, size_t blocks)
{
    struct job job = launch_program(DESCRIPTORS_JOB, words);
    await_end(&job);
    cr_assert_eq(job.status, 0, "%s: %s", words, job.output);
    struct reader *reader = only_recording(&job);
    cr_assert_geq(count_like(reader, LIKE(EVENT_ALLOCATE)), blocks, "%s", words);
    cr_assert(reader->devices[0].ended && !reader->cut_short, "%s", words);
    reader_close(reader);
}

Test(processes, recording_publishing_and_sharing_go_on_while_a_thread_takes_every_descriptor)
{
    expect_descriptors_left_alone("race", 100);
}

static void *try_unsharing(void *allowed)
{
    *(bool *)allowed = unshare(CLONE_FILES) == 0;
    return NULL;
}

Test(processes, they_do_so_too_on_a_kernel_without_close_range)
{
    bool allowed;
    pthread_t thread;
    cr_assert(pthread_create(&thread, NULL, try_unsharing, &allowed) == 0 && pthread_join(thread, NULL) == 0);
    if (!allowed)
        cr_skip_test("this machine refuses unshare");
    expect_descriptors_left_alone("race close_range", 100);
}

Test(processes, in_a_sandbox_that_allows_no_second_table_lost_descriptors_are_opened_again)
{
    if (UNDER_TSAN)
        cr_skip_test("to TSan, closing another thread's descriptor is a race");
    expect_descriptors_left_alone("once close_range unshare", 2);
}

Test(processes, a_job_that_has_closed_its_output_does_not_print_into_the_recording)
{
    expect_whole_recording("mute");
}

Test(processes, another_program_does_not_inherit_the_file)
{
    struct job job = launch("exec");
    reader_close(await(&job));
    cr_assert(strstr(job.output, "pipe:") && !strstr(job.output, job.folder), "%s", job.output);
}

Test(processes, a_killed_job_leaves_what_it_had_written)
{
    struct job job = launch("never");
    struct stat status = {0};
    while (status.st_size < 10000) {
        usleep(5000);
        stat(files_in(job.folder, "*").paths[0], &status);
    }
    cr_assert_eq(kill(job.pid, SIGKILL), 0);
    struct reader *reader = await(&job);
    cr_assert(WIFSIGNALED(job.status) && !reader->devices[0].ended);
    cr_assert_eq(count_like(reader, LIKE(EVENT_ALLOCATE, .size = 1000)), 10);
    cr_assert_geq(count_like(reader, LIKE(EVENT_FREE)), 100);
    reader_close(reader);
}

Test(processes, a_limit_on_file_size_ends_the_recording_with_one_warning)
{
    struct job job = launch("limit");
    struct reader *reader = await(&job);
    cr_assert_eq(job.status, 0, "%s", job.output);
    cr_assert(strstr(job.output, "the recording has ended early") && strstr(job.output, "File too large"));
    cr_assert_eq(strchr(job.output, '\n'), strrchr(job.output, '\n'), "%s", job.output);
    cr_assert(reader->devices[0].blocks.count >= 10 && !reader->devices[0].ended);
    reader_close(reader);
}

static struct process described(void)
{
    struct process process;
    weir_process_describe(&process);
    return process;
}

Test(processes, the_innermost_launcher_gives_the_rank)
{
    char host[sizeof described().host] = "";
    clearenv();
    gethostname(host, sizeof host - 1);
    cr_assert(described().rank == -1 && described().world_size == -1 && described().pid == getpid());
    cr_assert(strcmp(described().host, host) == 0 && described().command[0]);
    setenv("SLURM_PROCID", "1", 1);
    setenv("SLURM_NTASKS", "2", 1);
    setenv("RANK", "first", 1);
    cr_assert(described().rank == 1 && described().world_size == 2);
    setenv("RANK", "0", 1);
    cr_assert(described().rank == 0 && described().world_size == -1);
}
