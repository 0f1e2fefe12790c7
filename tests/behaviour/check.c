#include "check.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct trial {
    jmp_buf exit;
    void (*rescue)(void);
    char *failure;
};

static _Thread_local struct trial *current;
static struct helper *helpers;

void fail_at(struct place place, const char *format, ...)
{
    const char *slash = strrchr(place.file, '/');
    int used = snprintf(current->failure, FAILURE_SIZE / 2, "%s:%d: %.300s: ", slash ? slash + 1 : place.file,
                        place.line, place.code);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current->failure + used, FAILURE_SIZE - (size_t)used, format, arguments);
    va_end(arguments);
    if (current->rescue)
        current->rescue();
    longjmp(current->exit, 1);
}

void check_equal(struct place place, uint64_t value, uint64_t wanted)
{
    check_between(place, value, wanted, wanted);
}

void check_between(struct place place, uint64_t value, uint64_t least, uint64_t most)
{
    if (value < least || value > most)
        fail_at(place, "got %" PRIu64 " against %" PRIu64, value, value < least ? least : most);
}

void check_mentions(struct place place, const char *text, const char *words)
{
    if (!text || !strcasestr(text, words))
        fail_at(place, "\"%s\" does not mention \"%s\"", text ? text : "", words);
}

void check_status(struct place place, weir_status status, weir_status wanted, const char *words)
{
    if (status != wanted)
        fail_at(place, "got %s, not %s: %s", weir_status_name(status), weir_status_name(wanted),
                status == WEIR_OK ? "" : weir_last_error());
    if (words)
        check_mentions(place, weir_last_error(), words);
}

static bool run_trial(struct trial *trial, void (*body)(void *), void *argument)
{
    if (setjmp(trial->exit))
        return false;
    body(argument);
    return true;
}

bool attempt(void (*body)(void *), void *argument, void (*rescue)(void), char failure[FAILURE_SIZE])
{
    struct trial *outer = current;
    struct trial trial = {.rescue = rescue, .failure = failure};
    current = &trial;
    bool passed = run_trial(&trial, body, argument);
    current = outer;
    return passed;
}

static void *helper_main(void *argument)
{
    struct helper *helper = argument;
    helper->passed = attempt(helper->body, helper->argument, NULL, helper->failure);
    helper->finished = true;
    return NULL;
}

void helper_start(struct helper *helper, void (*body)(void *), void *argument)
{
    *helper = (struct helper){.body = body, .argument = argument, .next = helpers};
    CHECK(pthread_create(&helper->thread, NULL, helper_main, helper) == 0);
    helpers = helper;
}

void helper_join(struct helper *helper)
{
    struct helper **link = &helpers;
    while (*link != helper)
        link = &(*link)->next;
    *link = helper->next;
    pthread_join(helper->thread, NULL);
    if (!helper->passed)
        fail_at(PLACE("on another thread"), "%s", helper->failure);
}

void helpers_abandon(void)
{
    for (; helpers; helpers = helpers->next)
        pthread_join(helpers->thread, NULL);
}

void on_another_thread(void (*body)(void *), void *argument)
{
    struct helper helper;
    helper_start(&helper, body, argument);
    helper_join(&helper);
}
