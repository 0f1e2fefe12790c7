/* Intrusive circular lists. A list and a member are the same struct; a member in no list points at itself. */
#ifndef WEIR_BASE_LIST_H
#define WEIR_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct list {
    struct list *prev, *next;
};

#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define LIST_EACH(link, head)                                                                                \
    for (struct list * (link) = (head)->next; (link) != (head); (link) = (link)->next)

/* Allows the body to remove the current member. */
#define LIST_EACH_SAFE(link, head)                                                                           \
    for (struct list * (link) = (head)->next, *link##_next = (link)->next; (link) != (head);                 \
         (link) = link##_next, link##_next = (link)->next)

static inline void list_init(struct list *list)
{
    list->prev = list->next = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline size_t list_length(const struct list *list)
{
    size_t length = 0;
    LIST_EACH (link, list)
        length++;
    return length;
}

static inline void list_insert_after(struct list *position, struct list *member)
{
    member->prev = position;
    member->next = position->next;
    position->next->prev = member;
    position->next = member;
}

static inline void list_append(struct list *list, struct list *member)
{
    list_insert_after(list->prev, member);
}

static inline void list_remove(struct list *member)
{
    member->prev->next = member->next;
    member->next->prev = member->prev;
    list_init(member);
}

/* Moves the members from first to last, which are consecutive in some list, to the end of list. */
static inline void list_splice(struct list *list, struct list *first, struct list *last)
{
    first->prev->next = last->next;
    last->next->prev = first->prev;
    first->prev = list->prev;
    last->next = list;
    list->prev->next = first;
    list->prev = last;
}

#endif
