/* This header implements intrusive doubly linked lists. A zeroed node is on no list. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct list_node {
    struct list_node *next;
    struct list_node *previous;
};

struct list {
    struct list_node ends;
};

/* The body may remove `node`, and no other. */
#define LIST_EACH(node, list)                                                         \
    for (struct list_node * (node) = (list)->ends.next, *node##_after = (node)->next; \
         (node) != &(list)->ends; (node) = node##_after, node##_after = (node)->next)

static inline void list_init(struct list *list)
{
    list->ends.next = &list->ends;
    list->ends.previous = &list->ends;
}

static inline bool list_is_empty(const struct list *list)
{
    return list->ends.next == &list->ends;
}

static inline bool list_is_linked(const struct list_node *node)
{
    return node->next != NULL;
}

static inline struct list_node *list_next(const struct list *list, const struct list_node *node)
{
    return node->next == &list->ends ? NULL : node->next;
}

static inline struct list_node *list_first(const struct list *list)
{
    return list_next(list, &list->ends);
}

/* The struct that holds a list's first or last node as `member`, or NULL if the list is empty. */
#define LIST_FIRST_OF(list, type, member) \
    ((type *)list_container(list_first(list), offsetof(type, member)))
#define LIST_LAST_OF(list, type, member) \
    ((type *)list_container(list_last(list), offsetof(type, member)))

static inline void *list_container(struct list_node *node, size_t offset)
{
    return node ? (char *)node - offset : NULL;
}

static inline struct list_node *list_last(const struct list *list)
{
    return list_is_empty(list) ? NULL : list->ends.previous;
}

static inline void list_insert_after(struct list_node *position, struct list_node *node)
{
    node->previous = position;
    node->next = position->next;
    position->next->previous = node;
    position->next = node;
}

static inline void list_append(struct list *list, struct list_node *node)
{
    list_insert_after(list->ends.previous, node);
}

static inline void list_prepend(struct list *list, struct list_node *node)
{
    list_insert_after(&list->ends, node);
}

/* Does nothing to a node that is on no list. */
static inline void list_remove(struct list_node *node)
{
    if (!list_is_linked(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    node->next = NULL;
    node->previous = NULL;
}

static inline struct list_node *list_pop(struct list *list)
{
    struct list_node *node = list_first(list);
    if (node) {
        list->ends.next = node->next;
        node->next->previous = &list->ends;
        *node = (struct list_node){0};
    }
    return node;
}

#endif
