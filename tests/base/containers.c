#include <stdlib.h>
#include <string.h>

#include <criterion/criterion.h>

#include "base/index.h"
#include "base/list.h"
#include "base/table.h"

Test(table, agrees_with_an_array_through_random_puts_and_removals)
{
    enum {
        KEYS = 2000,
        STRIDE = 1 << 21
    };
    static bool present[KEYS];
    struct table table = {0};
    size_t count = 0;
    unsigned seed = 1;
    for (int step = 0; step < 100000; step++) {
        uint64_t index = (uint64_t)rand_r(&seed) % KEYS, key = index * STRIDE;
        cr_assert_eq(weir_table_get(&table, key), present[index] ? &present[index] : NULL);
        if (present[index]) {
            cr_assert_eq(weir_table_remove(&table, key), &present[index]);
            count--;
        } else {
            cr_assert_null(weir_table_remove(&table, key));
            cr_assert_eq(weir_table_make_room(&table), WEIR_OK);
            weir_table_put(&table, key, &present[index]);
            count++;
        }
        present[index] = !present[index];
    }
    cr_assert_eq(table.count, count);
    weir_table_destroy(&table);
}

struct digit {
    int value;
    struct list link;
};

static int number_in(const struct list *list)
{
    int number = 0;
    LIST_EACH (link, list)
        number = 10 * number + CONTAINER_OF(link, struct digit, link)->value;
    return number;
}

Test(list, keeps_order_through_splices_and_removals)
{
    struct list from, to;
    list_init(&from);
    list_init(&to);
    struct digit digits[5];
    for (int i = 0; i < 5; i++) {
        digits[i].value = i + 1;
        list_append(&from, &digits[i].link);
    }
    list_splice(&to, &digits[1].link, &digits[3].link);
    cr_assert(number_in(&from) == 15 && number_in(&to) == 234);
    LIST_EACH_SAFE (link, &to)
        list_remove(link);
    cr_assert(list_empty(&to) && list_empty(&digits[2].link));
}

Test(index, finds_and_walks_what_was_added_and_not_removed)
{
    enum {
        KEYS = 2000
    };
    static struct index_entry entries[KEYS];
    static bool present[KEYS];
    struct index index = {0};
    size_t count = 0;
    unsigned seed = 1;
    cr_assert_null(weir_index_next(&index, NULL));
    for (int step = 0; step < 100000; step++) {
        size_t at = (size_t)rand_r(&seed) % KEYS;
        struct index_entry **place = index_find(&index, at << 21);
        cr_assert_eq(place ? *place : NULL, present[at] ? &entries[at] : NULL);
        if (place) {
            index_remove(&index, place);
        } else {
            entries[at].key = at << 21;
            cr_assert_eq(index_make_room(&index), WEIR_OK);
            index_add(&index, &entries[at]);
        }
        present[at] = !present[at];
    }
    for (const struct index_entry *entry = NULL; (entry = weir_index_next(&index, entry)); count++) {
        cr_assert(present[entry - entries]);
        present[entry - entries] = false;
    }
    cr_assert_null(memchr(present, true, sizeof present));
    cr_assert_eq(index.count, count);
    weir_index_destroy(&index);
}
