/* The board between two real processes, one of which dies or stops. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/source.h"
#include "tests/ranks/world.h"

TestSuite(board, .timeout = 300);

static atomic_int sweeps;
static int ends[2];

static bool count_sweep(void *unused)
{
    (void)unused;
    sweeps++;
    return true;
}

/* The child says when it has done that, and then stays. */
static pid_t start_child(bool (*prepare)(struct descriptors *), struct descriptors *descriptors)
{
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    pid_t child = fork();
    if (child == 0) {
        close(ends[0]);
        bool ready = prepare(descriptors) && weir_channel_send(ends[1], "", 1, descriptors) == WEIR_OK;
        _exit(!ready || read(ends[1], &(char){0}, 1) != 0);
    }
    close(ends[1]);
    OK(weir_channel_receive(ends[0], &(char){0}, 1, 100, descriptors));
    return child;
}

static void signal_and_wait(pid_t child, int signal)
{
    cr_assert_eq(kill(child, signal), 0);
    cr_assert_eq(waitpid(child, NULL, WUNTRACED), child);
}

static bool export_a_block(struct descriptors *descriptors)
{
    struct board *board;
    board_slot *slot;
    descriptors->count = 1;
    return weir_board_create(&board, descriptors->items) == WEIR_OK &&
           weir_board_post(board, 7, &slot) == WEIR_OK;
}

Test(board, a_killed_exporter_shows_nothing_and_is_swept_up_after)
{
    struct descriptors file;
    pid_t child = start_child(export_a_block, &file);
    struct source *source = weir_source_start(&(struct channel_name){0}, file.items[0], count_sweep, NULL);
    cr_assert(weir_board_shows(source->board, (struct notice){7, 0}));
    cr_assert(!weir_board_shows(source->board, (struct notice){7, UINT64_MAX}));
    cr_assert_eq(sweeps, 0);
    signal_and_wait(child, SIGKILL);
    cr_assert(!weir_board_shows(source->board, (struct notice){7, 0}));
    while (!source->ended)
        usleep(1000);
    cr_assert_eq(sweeps, 1);
    cr_assert_null(weir_board_open(file.items[0]));
    weir_source_stop(source);
}

static bool take_a_seat(struct descriptors *descriptors)
{
    struct board *board = weir_board_open(descriptors->items[0]);
    descriptors->count = 0;
    return board && weir_seat_take(board);
}

static void withdraw_and_wait(struct board *board)
{
    struct posting posting = {0};
    OK(weir_posting_add(&posting, board));
    weir_posting_withdraw(&posting);
    weir_board_await_importers(board, weir_board_withdrawals(board));
}

Test(board, importers_that_are_stopped_or_dead_do_not_hold_the_exporter_up_for_good)
{
    struct board *board;
    int file;
    OK(weir_board_create(&board, &file));
    signal_and_wait(start_child(take_a_seat, &(struct descriptors){1, {file}}), SIGKILL);
    pid_t stopped = start_child(take_a_seat, &(struct descriptors){1, {file}});
    signal_and_wait(stopped, SIGSTOP);
    struct source *source = weir_source_start(&(struct channel_name){0}, file, count_sweep, NULL);
    for (int i = 1; i <= 200; i++) { /* were each to wait, this would outlast the test */
        withdraw_and_wait(board);
        cr_assert_eq(sweeps, i);
    }
    signal_and_wait(stopped, SIGKILL);
    weir_source_stop(source);
    weir_board_retire(board);
    weir_board_close(board);
}

Test(board, slots_are_used_again_and_never_by_two_at_once)
{
    static board_slot *live[3000];
    struct board *board;
    OK(weir_board_create(&board, &(int){0}));
    for (uint64_t i = 0; i < 100 * LENGTH(live); i++) {
        board_slot **slot = &live[i % LENGTH(live)];
        if (*slot && atomic_exchange(*slot, 0) != i + 1 - LENGTH(live))
            cr_assert_fail("a slot was given out twice");
        if (weir_board_post(board, i + 1, slot) != WEIR_OK ||
            weir_board_notice(board, *slot).slot > 4 * LENGTH(live))
            cr_assert_fail("no low slot for post %zu", (size_t)i);
    }
    weir_board_retire(board);
    weir_board_close(board);
}
