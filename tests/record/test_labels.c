#include "recording.h"
#include "stats/event.h"

Test(labels, equal_texts_and_only_those_share_one)
{
    char text[32];
    weir_label made[2000], again;
    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < LENGTH(made); i++) {
            snprintf(text, sizeof text, "layer %zu", i);
            weir_label_make(text, round ? &again : &made[i]);
            if (round ? again != made[i] : !made[i] || (i && made[i] <= made[i - 1]))
                cr_assert_fail("%s has the wrong label", text);
        }
    }
}

LONG_SIM_BEHAVIOUR(labels, any_bytes_up_to_the_limit_come_back_unchanged)
{
    char text[EVENT_TEXT_LIMIT + 2] = "";
    weir_label refused;
    start(with_folder("record", NULL));
    for (size_t i = 0; i <= EVENT_TEXT_LIMIT; i++)
        text[i] = (char)(1 + i % 255);
    BAD_ARGUMENT(weir_label_make(text, &refused), "at most 4096 bytes");
    BAD_ARGUMENT(weir_label_make(NULL, &refused), "text");
    BAD_ARGUMENT(weir_label_make("x", NULL), "label");
    CHECK_EQ(label(""), 0);
    text[EVENT_TEXT_LIMIT] = 0;
    weir_set_tag(label(text));
    take(KIB, new_stream());
    CHECK_TEXT(ONLY(EVENT_NAME)->text, text);
}

static void take_one(void *stream)
{
    take(2 * KIB, stream);
}

LONG_SIM_BEHAVIOUR(labels, a_tag_belongs_to_its_thread_and_must_have_been_made)
{
    start(with_folder("record", NULL));
    weir_stream stream = new_stream();
    CHECK_EQ(weir_set_tag(label("mine")), 0);
    on_another_thread(take_one, stream);
    CHECK_EQ(weir_set_tag(UINT32_MAX), label("mine"));
    take(KIB, stream);
    CHECK_EQ(COUNT(EVENT_ALLOCATE), 2);
    CHECK_EQ(COUNT(EVENT_NAME), 0);
}
