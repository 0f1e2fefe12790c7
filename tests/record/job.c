/* Usage: record_job ENDING FOLDER. Records ten blocks on the simulator, and then ends as it is told. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weir/sim.h>
#include <weir/weir.h>

static weir_allocator *allocator;
static sem_t stuck;

static void must(bool held)
{
    if (held)
        return;
    printf("failed: %s\n", weir_last_error());
    exit(1);
}

static void *churn(void *rounds)
{
    for (uintptr_t i = 0; i < (uintptr_t)rounds; i++) {
        void *pointer;
        must(weir_alloc(allocator, 0, 4096, NULL, &pointer) == WEIR_OK);
        must(weir_free(allocator, pointer, NULL) == WEIR_OK);
    }
    return NULL;
}

static void hold_the_lock(void *context, weir_change change, const weir_extent *extent)
{
    (void)context, (void)change, (void)extent;
    sem_post(&stuck);
    for (;;)
        pause();
}

static void hang_another_thread(void)
{
    pthread_t thread;
    sem_init(&stuck, 0, 0);
    must(weir_set_observer(allocator, hold_the_lock, NULL) == WEIR_OK);
    must(pthread_create(&thread, NULL, churn, (void *)1) == 0);
    sem_wait(&stuck);
}

/* In a child the leak checker would take the memory of the parent's other threads for leaked. */
static bool in_child;
int skips_leak_check(void) __asm__("__lsan_is_turned_off");

int skips_leak_check(void)
{
    return in_child;
}

/* The child ends by exit, with its parent's events still in its copy of the buffers. */
static void fork_a_child(bool allocate)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        in_child = true;
        churn((void *)(uintptr_t)allocate);
        must(weir_record_stop(allocator) == WEIR_OK);
        exit(0);
    }
    must(waitpid(child, &status, 0) == child && status == 0);
}

static void outgrow_the_limit(void)
{
    struct rlimit usual;
    must(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    must(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1500, usual.rlim_max}) == 0);
    churn((void *)1000);
    must(weir_record_flush(allocator) == WEIR_ERROR_INVALID_STATE);
    churn((void *)1000);
    must(weir_record_stop(allocator) == WEIR_ERROR_INVALID_STATE);
    must(setrlimit(RLIMIT_FSIZE, &usual) == 0); /* for the counts of line coverage */
}

/* As a daemon does: closes every other descriptor, and has files of its own in their place. */
static void take_descriptors(void)
{
    int own = memfd_create("own", 0);
    for (int descriptor = STDERR_FILENO + 1; descriptor < 64; descriptor++)
        must(dup2(own, descriptor) == descriptor);
    must(weir_record_stop(allocator) == WEIR_OK);
    for (int descriptor = STDERR_FILENO + 1; descriptor < 64; descriptor++)
        must(lseek(descriptor, 0, SEEK_END) == 0);
}

int main(int count, char **words)
{
    static weir_sim *sim; /* the exit handlers use it */
    void *pointer;
    must(count == 3);
    alarm(300);
    must(weir_sim_create(NULL, &sim) == WEIR_OK && weir_create_simulated(sim, NULL, &allocator) == WEIR_OK);
    if (strcmp(words[1], "mute") == 0)
        close(STDOUT_FILENO);
    must(weir_record_start(allocator, words[2]) == WEIR_OK);
    if (strcmp(words[1], "mute") == 0)
        (void)!write(STDOUT_FILENO, "a line for nobody\n", 18);
    if (strcmp(words[1], "fork-early") == 0)
        fork_a_child(true);
    must(weir_retain_stream(allocator, 0, NULL) == WEIR_OK);
    for (int i = 0; i < 10; i++)
        must(weir_alloc(allocator, 0, 1000, NULL, &pointer) == WEIR_OK);
    if (strcmp(words[1], "fork") == 0)
        fork_a_child(false);
    if (strcmp(words[1], "hang") == 0)
        hang_another_thread();
    if (strcmp(words[1], "limit") == 0)
        outgrow_the_limit();
    if (strcmp(words[1], "daemon") == 0)
        take_descriptors();
    if (strcmp(words[1], "exec") == 0)
        execlp("ls", "ls", "-l", "/proc/self/fd/", (char *)NULL);
    while (strcmp(words[1], "never") == 0) {
        churn((void *)100);
        usleep(1000);
    }
    return 0;
}
