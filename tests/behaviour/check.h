/* Checks that work on any thread and end only the running behaviour, so that several behaviours can share a
 * process. A failed check jumps back to the innermost attempt. */
#ifndef WEIR_TESTS_CHECK_H
#define WEIR_TESTS_CHECK_H

#include <weir/weir.h>

#include <pthread.h>
#include <stdatomic.h>

#define FAILURE_SIZE 2048

struct place {
    const char *file;
    int line;
    const char *code;
};

#define PLACE(code) ((struct place){__FILE__, __LINE__, code})

#define CHECK(condition) ((condition) ? (void)0 : fail_at(PLACE(#condition), "is false"))
#define CHECK_EQ(value, wanted) check_equal(PLACE(#value " == " #wanted), value, wanted)
#define CHECK_LE(value, most) check_between(PLACE(#value " <= " #most), value, 0, most)
#define CHECK_GE(value, least) check_between(PLACE(#value " >= " #least), value, least, UINT64_MAX)
#define CHECK_MENTIONS(text, words) check_mentions(PLACE(#text), text, words)
#define OK(call) check_status(PLACE(#call), call, WEIR_OK, NULL)

/* The call must give status, with an error text that has words in it, in any case. */
#define REFUSED(call, status, words) check_status(PLACE(#call), call, status, words)
#define BAD_ARGUMENT(call, name) REFUSED(call, WEIR_ERROR_INVALID_ARGUMENT, name)

_Noreturn __attribute__((format(printf, 2, 3))) void fail_at(struct place place, const char *format, ...);
void check_equal(struct place place, uint64_t value, uint64_t wanted);
void check_between(struct place place, uint64_t value, uint64_t least, uint64_t most);
void check_mentions(struct place place, const char *text, const char *words);
void check_status(struct place place, weir_status status, weir_status wanted, const char *words);

/* Runs body, and says whether its checks passed. If one fails, rescue runs first, with body's stack intact.
 */
bool attempt(void (*body)(void *), void *argument, void (*rescue)(void), char failure[FAILURE_SIZE]);

/* Another thread. Only the behaviour's own thread starts and joins them. */
struct helper {
    pthread_t thread;
    void (*body)(void *);
    void *argument;
    atomic_bool finished;
    bool passed;
    char failure[FAILURE_SIZE];
    struct helper *next;
};

void helper_start(struct helper *helper, void (*body)(void *), void *argument);

/* Fails if a check on that thread did. */
void helper_join(struct helper *helper);

/* Joins every helper that is left, whatever became of it. */
void helpers_abandon(void);

void on_another_thread(void (*body)(void *), void *argument);

#endif
