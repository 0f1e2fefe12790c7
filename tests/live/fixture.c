#include "tests/live/fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "live/view.h"
#include "tests/live/clock.h"

char scratch[] = "/tmp/weir-live-test-XXXXXX";

static pid_t jobs[16];
static size_t job_count;

void make_folder(void)
{
    static const char *const variables[] = {"WEIR_CONF",
                                            "RANK",
                                            "OMPI_COMM_WORLD_RANK",
                                            "PMI_RANK",
                                            "SLURM_PROCID",
                                            "CUDA_VISIBLE_DEVICES",
                                            "DDP_DISABLE_COMM_MEM"};
    char pages[sizeof scratch + 8], clock[sizeof scratch + 8];
    cr_assert_not_null(mkdtemp(scratch));
    snprintf(pages, sizeof pages, "%s/pages", scratch);
    setenv("WEIR_STATS_DIR", pages, 1);
    snprintf(clock, sizeof clock, "%s/clock", scratch);
    setenv(CLOCK_VARIABLE, clock, 1);
    cr_assert_not_null(driven_clock());
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        unsetenv(variables[i]);
}

/* A job that outlived the test would see its input end, and be killed in the middle of its exit. */
void remove_folder(void)
{
    for (size_t i = 0; i < job_count; i++)
        if (waitpid(jobs[i], NULL, WNOHANG) == 0 && kill(jobs[i], SIGKILL) == 0)
            waitpid(jobs[i], NULL, 0);
    shell("rm -r %s", scratch);
}

struct child start_job(const char *argument)
{
    int to[2] = {-1, -1}, from[2] = {-1, -1};
    cr_assert(pipe2(to, O_CLOEXEC) == 0 && pipe2(from, O_CLOEXEC) == 0);
    cr_assert_lt(job_count, sizeof jobs / sizeof *jobs);
    pid_t pid = fork();
    cr_assert_geq(pid, 0);
    if (!pid) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(to[0], STDIN_FILENO);
        dup2(from[1], STDOUT_FILENO);
        execl(JOB_PROGRAM, "job", argument, NULL);
        _exit(1);
    }
    jobs[job_count++] = pid;
    close(to[0]);
    close(from[1]);
    return (struct child){pid, fdopen(to[1], "w"), fdopen(from[0], "r")};
}

const char *tell(struct child *job, const char *steps)
{
    static char answer[2048];
    fprintf(job->to, "%s\n", steps);
    fflush(job->to);
    for (size_t i = 0; i <= count_of(steps, "\n"); i++)
        cr_assert_not_null(fgets(answer, sizeof answer, job->from), "the job ended during: %s", steps);
    answer[strcspn(answer, "\n")] = '\0';
    return answer;
}

void end_job(struct child *job)
{
    int status = -1;
    fclose(job->to);
    cr_assert_eq(waitpid(job->pid, &status, 0), job->pid);
    cr_assert_eq(status, 0);
    fclose(job->from);
}

void kill_job(struct child *job)
{
    cr_assert_eq(kill(job->pid, SIGKILL), 0);
    cr_assert_eq(waitpid(job->pid, NULL, 0), job->pid);
}

void stop_job(const struct child *job)
{
    cr_assert_eq(kill(job->pid, SIGSTOP), 0);
    cr_assert_eq(waitpid(job->pid, NULL, WUNTRACED), job->pid);
}

const struct outcome *look_for(const char *words)
{
    const struct outcome *outcome = shell("weir stats --json");
    for (int i = 0; i < 40 && !strstr(outcome->out, words); i++) {
        weir_live_sleep(100 * LIVE_MILLISECOND);
        outcome = shell("weir stats --json");
    }
    expect_status(outcome, 0);
    expect_in(outcome->out, words);
    return outcome;
}

static const char *value_of(const char *text, const char *name)
{
    char key[64];
    snprintf(key, sizeof key, "\"%s\": ", name);
    expect_in(text, key);
    return strstr(text, key) + strlen(key);
}

uint64_t pool_member(const struct outcome *outcome, const char *pool, const char *name)
{
    return strtoull(value_of(value_of(outcome->out, pool), name), NULL, 10);
}

double real_member(const struct outcome *outcome, const char *name)
{
    return strtod(value_of(outcome->out, name), NULL);
}

size_t count_of(const char *text, const char *words)
{
    size_t count = 0;
    for (; (text = strstr(text, words)); text += strlen(words))
        count++;
    return count;
}

size_t count_pages(void)
{
    return count_of(shell("ls $WEIR_STATS_DIR")->out, ".weir-live\n");
}
