#include "tools/stats/survey.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "live/page.h"

#define PATIENCE LIVE_SECOND
#define POLL_PERIOD (20 * LIVE_MILLISECOND)

#define NOT_FOUND(...) WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

/* One reading of the folders. */
struct pass {
    struct survey *survey;
    uint64_t pid, asked_at;
    const char *folder;
    bool unsettled; /* another pass may find more */
    weir_status status;
};

static bool is_stopped(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] && (name_end[2] == 'T' || name_end[2] == 't');
}

/* Takes the thread's error. */
static void add_problem(struct pass *pass, uint64_t pid, const char *name)
{
    struct survey *survey = pass->survey;
    if (survey->problem_count == SURVEY_MOST_PROBLEMS)
        return;
    struct problem *problem = &survey->problems[survey->problem_count++];
    problem->pid = pid;
    if (name)
        snprintf(problem->text, sizeof problem->text, "cannot use the page %s in %s: %.200s",
                 QUOTED(weir_text(name)), QUOTED(weir_text(pass->folder)), weir_last_error());
    else
        snprintf(problem->text, sizeof problem->text, "%s", weir_last_error());
}

static bool has_heard(const struct pass *pass, const struct job *job)
{
    return job->view.request >= pass->asked_at && job->view.request <= weir_live_now();
}

static bool is_answering(const struct pass *pass, const struct job *job)
{
    for (size_t i = 0; i < job->view.device_count; i++) {
        uint64_t since = job->view.devices[i].probing_since;
        if (since && excess(pass->asked_at, since) < PATIENCE)
            return true;
    }
    return !has_heard(pass, job);
}

static weir_status add_job(struct survey *survey, const struct job *job)
{
    if (survey->job_count + survey->flier_count == SURVEY_MOST_JOBS)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "there are more than %d live pages", SURVEY_MOST_JOBS);
    return job->view.of_flights ? LIVE_APPEND(survey->fliers, survey->flier_count, *job)
                                : LIVE_APPEND(survey->jobs, survey->job_count, *job);
}

/* Who is late can be told only from the other ranks' pages. */
static bool is_wanted(const struct pass *pass, const struct job *job)
{
    return !pass->pid || !job->pid || job->pid == pass->pid || job->view.of_flights;
}

/* Gives whether the survey has taken the job. */
static bool consider(struct pass *pass, const struct live_find *find, struct job *job)
{
    bool stopped = find->holder && is_stopped(find->holder);
    if (weir_live_page_read(find->descriptor, &job->view) != WEIR_OK) {
        if (!is_wanted(pass, job))
            return false;
        add_problem(pass, job->pid, find->name);
        pass->unsettled |= !stopped; /* it may be new, and is rewritten anyway */
        return false;
    }
    job->pid = job->foreign ? job->view.pid : job->pid;
    if (!is_wanted(pass, job))
        return false;
    job->state = excess(weir_live_now(), job->view.published_at) > SURVEY_OLD ? JOB_SILENT : JOB_RUNNING;
    job->state = stopped ? JOB_STOPPED : job->state;
    pass->unsettled |= job->state == JOB_RUNNING && is_answering(pass, job);
    pass->status = add_job(pass->survey, job);
    return pass->status == WEIR_OK;
}

static void visit_page(void *context, const struct live_find *find)
{
    struct pass *pass = context;
    struct job job = {.pid = (uint64_t)find->holder, .foreign = !find->holder};
    if (pass->status != WEIR_OK)
        return;
    if (find->descriptor < 0) {
        if (is_wanted(pass, &job))
            add_problem(pass, 0, find->name);
        return;
    }
    if (!consider(pass, find, &job))
        weir_live_view_free(&job.view);
    if (is_wanted(pass, &job) && !has_heard(pass, &job))
        weir_live_page_ask(find->descriptor, pass->asked_at);
}

static weir_status make_pass(struct pass *pass, const struct live_folders *folders)
{
    for (size_t i = 0; i < folders->count; i++) {
        pass->folder = folders->paths[i];
        weir_status status = weir_live_folder_walk(pass->folder, visit_page, pass);
        if (status != WEIR_OK && folders->chosen)
            return status;
        if (status != WEIR_OK)
            add_problem(pass, 0, NULL);
    }
    return pass->status;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_pid(const void *first, const void *second)
{
    const struct job *a = first, *b = second;
    if (a->pid != b->pid)
        return compare(a->pid, b->pid);
    return a->foreign != b->foreign ? a->foreign - b->foreign : compare(a->view.allocator, b->view.allocator);
}

static int by_rank(const void *first, const void *second)
{
    const struct job *a = first, *b = second;
    return a->view.rank != b->view.rank ? compare(a->view.rank, b->view.rank) : by_pid(a, b);
}

/* Two namespaces may have the same pid, and a process two copies of the library. */
static void put_in_order(struct survey *survey)
{
    struct job *jobs = survey->jobs;
    if (!jobs)
        return;
    qsort(jobs, survey->job_count, sizeof *jobs, by_pid);
    for (size_t i = 1; i < survey->job_count; i++)
        if (jobs[i].pid == jobs[i - 1].pid)
            jobs[i].view.allocator = max_u64(jobs[i].view.allocator, jobs[i - 1].view.allocator + 1);
    qsort(jobs, survey->job_count, sizeof *jobs, by_rank);
}

weir_status weir_survey_take(uint64_t pid, struct survey *survey)
{
    struct live_folders folders;
    uint64_t asked_at = weir_live_now();
    weir_live_folders(&folders);
    *survey = (struct survey){0};
    for (;;) {
        struct pass pass = {.survey = survey, .pid = pid, .asked_at = asked_at};
        WEIR_TRY(make_pass(&pass, &folders));
        survey->now = weir_live_now();
        if (!pass.unsettled || survey->now - asked_at > PATIENCE)
            break;
        weir_survey_destroy(survey);
        weir_live_sleep(POLL_PERIOD);
    }
    put_in_order(survey);
    if (survey->fliers)
        qsort(survey->fliers, survey->flier_count, sizeof *survey->fliers, by_rank);
    return weir_teams_gather(survey, pid);
}

static void free_jobs(struct job **jobs, size_t *count)
{
    for (size_t i = 0; i < *count; i++)
        weir_live_view_free(&(*jobs)[i].view);
    free(*jobs);
    *jobs = NULL;
    *count = 0;
}

void weir_survey_destroy(struct survey *survey)
{
    weir_teams_destroy(survey);
    free_jobs(&survey->jobs, &survey->job_count);
    free_jobs(&survey->fliers, &survey->flier_count);
    survey->problem_count = 0;
}

const char *weir_survey_problem_of(const struct survey *survey, uint64_t pid)
{
    for (size_t i = 0; i < survey->problem_count; i++)
        if (survey->problems[i].pid == pid)
            return survey->problems[i].text;
    return NULL;
}

weir_status weir_survey_explain(const struct survey *survey, uint64_t pid)
{
    const char *problem = weir_survey_problem_of(survey, pid);
    if (problem)
        return NOT_FOUND("process %" PRIu64 ": %s", pid, problem);
    if (kill((pid_t)pid, 0) != 0)
        return errno == ESRCH ? NOT_FOUND("there is no process %" PRIu64, pid)
                              : NOT_FOUND("process %" PRIu64 " belongs to another user", pid);
    return NOT_FOUND("process %" PRIu64
                     " is not a Weir process of this user, or it has started no device, has "
                     "live_stats:off, or has another " LIVE_FOLDER_VARIABLE,
                     pid);
}
